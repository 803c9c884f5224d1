"""One benchmark process that runs real models, each in its usual loop, a step for each order."""

import json
import os
import sys
import time

import torch
import torchvision
from torch.profiler import profile
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import PrinterCallback

scratch, job_core, other_core, is_profiled = json.loads(sys.argv[1])
# Only answers go to the parent.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


class Turns:
    """Holds a loop between its steps. An order of `false` ends the loop."""

    def __init__(self):
        self.profiler = self.begin = None

    def next(self):
        print(json.dumps(self.begin and time.perf_counter() - self.begin), file=answers, flush=True)
        (goes_on,) = json.loads(sys.stdin.readline() or "[false]")
        if self.begin is None:
            os.sched_setaffinity(0, {job_core})
        if is_profiled and self.profiler is None:
            self.profiler = profile(record_shapes=True, with_stack=True)
            self.profiler.start()
        if self.profiler and not goes_on:
            # Otherwise it would record the next model's set-up too.
            self.profiler.stop()
        self.begin = time.perf_counter()
        return goes_on


def fine_tune(model):
    turns = Turns()

    class Hold(TrainerCallback):
        def on_step_end(self, args, state, control, **more):
            control.should_training_stop = not turns.next()

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50_000, (512, 32))]
    settings = TrainingArguments(
        scratch, per_device_train_batch_size=2, save_strategy="no", disable_tqdm=True, report_to=[]
    )
    trainer = Trainer(model, settings, train_dataset=rows, callbacks=[Hold()])
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def generate(model):
    turns, prompt = Turns(), torch.arange(8)[None]
    model.eval()
    while turns.next():
        model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def resnet():
    transforms = torchvision.transforms
    crop = transforms.Compose([transforms.RandomResizedCrop(96), transforms.ToTensor()])
    loader = torch.utils.data.DataLoader(
        torchvision.datasets.FakeData(4096, (3, 128, 128), 10, crop),
        batch_size=8,
        num_workers=2,
        worker_init_fn=lambda _: os.sched_setaffinity(0, {other_core}),
    )
    turns, model = Turns(), torchvision.models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        if not turns.next():
            break


torch.manual_seed(0)
torch.set_num_threads(1)
distilgpt2 = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
fine_tune(distilgpt2)
generate(distilgpt2)
resnet()

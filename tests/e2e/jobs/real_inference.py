"""Runs one public model as its users do. It prints the seconds that its own timers gave each
token or batch, as a list for each request."""

import itertools
import json
import sys
import time

import torch
import transformers
from transformers import AutoTokenizer, StoppingCriteria

REQUESTS, TOKENS = 8, 12
PROMPT = "translate English to German: The weather is fine, so we will walk to the station."


class Timer(StoppingCriteria):
    """Is asked after each token. A hook notes when the model's first layer starts."""

    def __init__(self, first_layer):
        self.times = []
        first_layer.register_forward_pre_hook(lambda *_: None if self.times else self.tick())

    def tick(self):
        self.times.append(time.perf_counter())

    def __call__(self, ids, scores, **more):
        self.tick()
        return torch.zeros(len(ids), dtype=torch.bool)

    def take(self):
        times, self.times = self.times, []
        return [later - earlier for earlier, later in itertools.pairwise(times)]


def generate(model, first_layer, inputs, **options):
    timer = Timer(first_layer)
    for _ in range(REQUESTS):
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        model.generate(**inputs, **lengths, stopping_criteria=[timer], **options)
        yield timer.take()
        time.sleep(0.05)


def from_text(kind, name, **options):
    model = kind.from_pretrained(name)
    inputs = AutoTokenizer.from_pretrained(name)([PROMPT] * 2, return_tensors="pt")
    first = model.encoder.embed_tokens if hasattr(model, "encoder") else model.transformer.wte
    return generate(model, first, inputs, **options)


def decoder(**options):
    kind = transformers.AutoModelForCausalLM
    return from_text(kind, "distilbert/distilgpt2", pad_token_id=0, **options)


def sampling():
    return decoder(do_sample=True, top_k=20)


def beam_search():
    return decoder(num_beams=3)


def encoder_decoder():
    return from_text(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small")


def whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"input_features": torch.randn(1, 80, 3000)}
    return generate(model, model.model.encoder.conv1, inputs, language="en", task="transcribe")


def classifier():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    for _ in range(3 * REQUESTS):
        inputs = tokenizer([PROMPT] * 4, return_tensors="pt")
        with torch.inference_mode():
            begin = time.perf_counter()
            model(**inputs).logits.argmax(-1).tolist()
            yield [time.perf_counter() - begin]
        time.sleep(0.01)


print(json.dumps(list(globals()[sys.argv[1]]())))

"""Many ranks, which are copies of the two of a real DDP job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, ENVIRONMENT, OPTAP, scratch_folder, summary, timed

COUNTS = (8, 64, 512)
STEPS = 60


def train(rank, meeting, steps):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    layers = [torch.nn.Linear(32, 32) for _ in range(8)]
    model = torch.nn.Sequential(*layers)
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.008)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(2, 32)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()


def generate(scratch, counts, steps):
    """A capture for each count."""
    job = [sys.executable, __file__, scratch / "meeting", str(steps)]
    subprocess.run(
        [OPTAP, "run", "-o", scratch / "real", "--", *job],
        env=ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        check=True,
    )
    for count in counts:
        clone = [BUILD / "tests/clone_ranks", scratch / "real", str(count), scratch / str(count)]
        subprocess.run(clone, check=True)
    return {count: scratch / str(count) for count in counts}


def conversion_seconds(capture, cores):
    folder = capture / "export"
    convert = [OPTAP, "convert", capture, "--to", "kineto", "-o", folder]
    seconds, _ = timed(["taskset", "-c", ",".join(map(str, cores)), *convert])
    shutil.rmtree(folder)
    return seconds


def ranks(report, args, counts=COUNTS, steps=STEPS):
    print(f"Generated ranks, {steps} steps of DDP each")
    with scratch_folder() as scratch:
        captures = generate(Path(scratch), counts, steps)
        fewest = counts[0]
        report.row("ops a rank", [summary(captures[fewest])["ops"]], "{:,}")

        cores = sorted(os.sched_getaffinity(0))[:fewest]
        gains = [
            conversion_seconds(captures[fewest], cores[:1])
            / conversion_seconds(captures[fewest], cores)
            for _ in range(args.runs)
        ]
        name = f"conversion of {fewest} ranks: {len(cores)} cores over one"
        report.row(name, gains, "{:.2f}", at_least=0.75 * len(cores))

        each = {}
        for count, capture in captures.items():
            assert len(summary(capture)["job"]["ranks"]) == count
            runs = [timed([OPTAP, "summary", capture]) for _ in range(min(args.runs, 3))]
            seconds, peaks = zip(*runs, strict=True)
            each[count] = min(seconds) / count
            report.row(f"summary of {count} ranks", seconds, "{:.2f} s")
            report.row(
                f"summary of {count} ranks: peak memory", [max(peaks) / 1e6], "{:.0f} MB", 1000
            )
        growth = each[counts[-1]] / min(each[count] for count in counts[:-1])
        report.row(
            f"summary time a rank: {counts[-1]} over the least of fewer", [growth], "{:.2f}", 1.25
        )


if __name__ == "__main__":
    import torch.multiprocessing

    torch.multiprocessing.spawn(train, (sys.argv[1], int(sys.argv[2])), nprocs=2)

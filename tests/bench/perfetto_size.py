"""How much smaller than the Kineto JSON its compressed forms are, and what they take to write."""

import shutil

from harness import OPTAP, Worker, scratch_folder, timed


def perfetto_size(report, args):
    print("200 steps of the small transformer as a timeline")
    with scratch_folder() as scratch:
        worker = Worker(scratch, [])
        worker("steps", "small", 200)
        worker.leave()

        folder, sizes = worker.capture / "timeline", {}
        for form in ("kineto", "kineto --gzip", "perfetto"):
            command = [OPTAP, "convert", worker.capture, "-o", folder, "--force", "--to"]
            seconds = [timed([*command, *form.split()])[0] for _ in range(args.runs)]
            report.row(form, seconds, "{:.2f} s")
            sizes[form] = sum(file.stat().st_size for file in folder.iterdir())
            shutil.rmtree(folder)
    for form, least in (("kineto --gzip", None), ("perfetto", 8)):
        report.row(
            f"{form}: times smaller", [sizes["kineto"] / sizes[form]], "{:.1f}", at_least=least
        )

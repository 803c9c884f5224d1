"""Many small ops, then large temporaries under vmap.

Right result: both lines say True; all 300000 aten::addcmul_ are in the trace;
exit takes no longer than untraced.
"""

import resource

import torch

torch.set_num_threads(1)


def resident_mib():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() >> 20


def transforms(big):
    torch.vmap(lambda row: row.neg().abs())(big)


x, one = torch.zeros(1), torch.ones(1)
before = resident_mib()
for _ in range(300_000):
    x.addcmul_(one, one)  # Not add_, which torch 2.6 also runs as vmap imports its compiler.
print("count", x.item(), "events stay out of the job", resident_mib() - before < 64)

big = torch.ones(9, 1 << 20)  # 36 MiB: malloc hands blocks this large straight back.
transforms(big)
before = resident_mib()
for _ in range(5):
    transforms(big)
print("temporaries freed", resident_mib() - before < 64)

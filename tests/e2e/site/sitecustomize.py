"""Every job of the tests starts with this. Importing torch spends much of its time collecting."""

import gc

gc.set_threshold(100_000)

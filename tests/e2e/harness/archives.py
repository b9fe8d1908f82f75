"""Archives as a retention job leaves them."""

import time


def archive_daily(broker, folder, work, days=8, kept=2):
    """Each day has some `work`, then archives what is older than `kept` days. So the record of an
    archive lies in one that is made some days later. Gives what each `archive` printed."""
    evenings, archives = [], []
    for day in range(days):
        work()
        evenings.append(broker.json("audit", "checkpoint")["time"])
        time.sleep(0.002)  # so that no later checkpoint has that time
        if day >= kept:
            file, limit = folder / f"day-{day - kept}.jsonl", evenings[day - kept]
            archives.append(broker.json("audit", "archive", file, "--before", limit))
    return archives

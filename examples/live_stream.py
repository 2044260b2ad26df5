"""Send a recording to a server frame by frame, at the machine's pace. Watch it under Live in the console.

Run `betatron example` first, and set BETATRON_SERVER and BETATRON_API_KEY as `betatron up` shows.
"""

import argparse
import time

import numpy as np

import betatron

FRAME_TURNS, STEP_TURNS, FREV = 2048, 1800, 11245.55

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--frames", type=int, default=50, help="how many to send; the recording has 312")
count = parser.parse_args().frames

frames = np.lib.stride_tricks.sliding_window_view(np.load("example/ramp.npy"), FRAME_TURNS)[::STEP_TURNS]
with betatron.Client().open_stream("ramp", {"beam": 1, "plane": "H"}, window=(0.26, 0.31)) as stream:
    start = time.time()
    for number, frame in enumerate(frames[:count]):
        moment = start + number * STEP_TURNS / FREV
        time.sleep(max(0, moment - time.time()))
        answer = stream.send(frame, moment)
        print(f"{answer.frame:4}  {answer.status if answer.tune is None else f'{answer.tune:.5f}'}")

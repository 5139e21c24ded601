"""Times onnxdbg and its peers in turn, on the same inputs. Run nothing else meanwhile.

python -m benchmarks [warm] [searches] [cold] [scale] [exports] [--models MODEL ...]
"""

import argparse
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from benchmarks import cold, exports, scale, searches, warm
from tests.real_models import MODELS

PARTS = {"warm": warm, "searches": searches, "cold": cold, "scale": scale, "exports": exports}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
parser.add_argument("--rounds", type=int, default=5)
args = parser.parse_args()
for part in args.parts or PARTS:
    print(PARTS[part].__doc__, end="\n\n")
    PARTS[part].report(args.models, args.rounds)
    print()

"""A persistent handler for `avropub work`. Usage: handler.py check|copy"""

import json
import sys

copies = sys.argv[1] == "copy"
for line in sys.stdin:
    aliquot = json.loads(line)["value"]
    if aliquot["volume"] < 0:
        print(json.dumps({"error": "the volume is negative"}), flush=True)
    else:
        print(json.dumps({"outputs": [aliquot] if copies else []}), flush=True)

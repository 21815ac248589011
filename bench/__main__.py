import importlib
import sys

NAMES = ("closes", "gateway", "lag", "intake", "reconcile", "month", "source", "scale", "footprint")

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. There are: {', '.join(NAMES)}.")
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"bench.{name}").main([])

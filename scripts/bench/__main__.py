import argparse
import inspect
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.cases import CASES
from bench.setup import Setup


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        epilog="cases:\n" + "\n".join(f"  {name:12}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE")
    parser.add_argument("--rows", type=float, help="in place of each case's own number")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", type=Path, help="keep the catalogs here, to use them again")
    options = parser.parse_args()
    for name in options.cases:
        case = CASES[name]
        rows = int(options.rows or inspect.signature(case).parameters["rows"].default)
        print(f"{name}{f', {rows:,} rows' if rows else ''}: {case.__doc__}", flush=True)
        with TemporaryDirectory(prefix="catsieve-benchmark-") as work:
            case(Setup((options.data or Path(work)).resolve(), Path(work), options.rounds), rows)


if __name__ == "__main__":
    main()

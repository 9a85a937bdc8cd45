"""One f32 convolution pass of named layers, beside oneDNN, PyTorch, ncnn, MNN and ONNX Runtime."""

from pathlib import Path

import engines
import harness


def main() -> None:
    cli = harness.parser(__doc__, budget=0.1, rounds=2)
    cli.add_argument("--cases", type=Path, default=harness.HERE / "layers.jsonl")
    engines.add_arguments(cli)
    args = cli.parse_args()
    layers = harness.keep(harness.read_cases(args.cases), args.only)
    results = harness.compare(layers, engines.ENGINES, args, which=args.which)
    harness.print_rows(layers, results)
    harness.print_summary(layers, results)


if __name__ == "__main__":
    main()

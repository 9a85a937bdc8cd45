"""Looks for cliffs: seeded random layers, and layers that were slow in other libraries, beside PyTorch."""

import cases
import engines
import harness

CLIFF = 0.8


def main() -> None:
    cli = harness.parser(__doc__, budget=0.01, rounds=1)
    cli.add_argument("--count", type=int, default=300, help="how many random layers")
    cli.add_argument("--seed", type=int, default=0)
    cli.add_argument("--worst", type=int, default=15, help="how many of the worst cases to print")
    cli.add_argument("--no-reported", action="store_true", help="leave out the reported layers, which are large")
    engines.add_arguments(cli)
    cli.set_defaults(engines=f"{harness.WITNESS},{harness.OURS}")
    args = cli.parse_args()
    layers = cases.random_layers(args.count, args.seed) + ([] if args.no_reported else cases.reported())
    layers = harness.keep(layers, args.only)
    results = harness.compare(layers, engines.ENGINES, args, which=args.which)
    leads = {name: harness.lead(row) or float("inf") for name, row in results.items()}
    harness.print_rows(sorted(layers, key=lambda case: leads[case["name"]])[: args.worst], results, cases.describe)
    harness.print_summary(layers, results)
    print(f"{sum(lead < CLIFF for lead in leads.values())} of {len(layers)} layers are below {CLIFF}x")


if __name__ == "__main__":
    main()

"""The `conaae` command: its arguments, and its errors as one line each. It imports nothing heavy."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from conaae.write.atomic import check_output

USAGE_ERROR, INTERRUPTED = 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"conaae: error: {message} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    args = _parser().parse_args(argv)
    # Unwind on a polite kill as on Ctrl-C, so that a half-written file is removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.command == "integrate":
            _check_paths(args)
        elif args.folder.exists() and any(args.folder.iterdir()) and not args.overwrite:
            raise FileExistsError(f"{args.folder} is not empty. Choose another folder, or pass --overwrite.")
        from conaae import commands

        (commands.integrate if args.command == "integrate" else commands.demo)(args)
    except KeyboardInterrupt:
        print("conaae: error: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError, FloatingPointError) as error:
        print(f"conaae: error: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="conaae", description="Align single-cell modalities, transfer labels and predict features.")
    parser.add_argument("--version", action="version", version=f"conaae {version('conaae')}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="run on simulated data; leave a result file and a picture")
    demo.add_argument("-o", "--folder", type=Path, default=Path("conaae-demo"), help="default: %(default)s")
    run = commands.add_parser("integrate", help="train on your data and write the results")
    run.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="one .h5mu, .zarr or 10x .h5; or rna=a.h5ad atac=b.h5ad"
    )
    run.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.h5mu", help="the input plus the results")
    run.add_argument("--report", type=Path, metavar="FILE.html", help="also write a page of pictures and the diagnosis")
    run.add_argument("--save-model", type=Path, metavar="FOLDER", help="also save the model")
    data = run.add_argument_group("data", "Options that take MOD=... can be given once per modality.")
    data.add_argument("--modalities", nargs="+", metavar="MOD", help="default: all")
    for names, metavar, text in (
        (("--kind", "--kinds"), "MOD=KIND", "rna, atac, protein, continuous or embedding"),
        (("--layer", "--layers"), "MOD=LAYER", "read this layer in place of .X"),
        (("--use-rep",), "MOD=KEY", "your own reduction in .obsm"),
        (("--labels-key",), "[MOD=]COLUMN", "the column of labels"),
        (("--batch-key",), "[MOD=]COLUMN", "the column of batches"),
        (("--links",), "FILE", "a CSV or TSV file of feature links, 'auto' (the default) or 'none'"),
    ):
        data.add_argument(*names, action="append", default=[], metavar=metavar, help=text)
    data.add_argument("--unlabeled-category", metavar="LABEL", help="a label that means unlabelled")
    data.add_argument("--unpaired", action="store_true", help="equal cell names are not the same cell")
    model = run.add_argument_group("model")
    model.add_argument("--preset", choices=["default", "conaae", "coupled"], default="default")
    model.add_argument("--n-latent", type=int, metavar="N", help="default: 32")
    model.add_argument("--max-epochs", type=int, metavar="N", help="default: about 400 steps")
    model.add_argument("--accelerator", default="auto", help="auto, cpu or gpu")
    model.add_argument("--seed", type=int, default=0)
    for command in (demo, run):
        command.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
        command.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    return parser


def _check_paths(args: argparse.Namespace) -> None:
    """Set `args.sources`, and refuse any output that would destroy something."""
    if len(args.inputs) == 1 and (os.path.exists(args.inputs[0]) or "=" not in args.inputs[0]):
        args.sources = Path(args.inputs[0])
        inputs = [args.sources]
    else:
        args.sources = {
            name: Path(path).expanduser() for name, _, path in (x.partition("=") for x in args.inputs) if name and path
        }
        inputs = list(args.sources.values())
        if len(inputs) < len(args.inputs):
            raise ValueError("Give one .h5mu file, or one named file for each modality, as in rna=a.h5ad atac=b.h5ad.")
    inputs += [Path(path) for path in args.links if path not in ("auto", "none")]
    if missing := [path for path in inputs if not path.exists()]:
        raise FileNotFoundError(f"There is no file {missing[0]}.")
    outputs = [path for path in (args.output, args.report, args.save_model) if path is not None]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("The output, the report and the model need different names.")
    for output in outputs:
        for given in inputs:
            if given.resolve() in output.resolve().parents or (output.exists() and output.samefile(given)):
                raise ValueError(f"{output} is the input, which is never changed. Choose another name.")
        if output is not args.save_model:
            check_output(output, args.overwrite, "--overwrite")
        elif output.is_file() or (output.exists() and not args.overwrite):
            raise FileExistsError(f"{output} exists. Choose another folder for the model, or pass --overwrite.")
    if args.output.suffix != ".h5mu":
        raise ValueError(f"The output is an h5mu file, so name it {args.output.with_suffix('.h5mu')}.")

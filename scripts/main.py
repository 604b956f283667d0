"""The `oppg` command."""

import argparse
import errno
import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from oppg.errors import Interrupted, OppgError, UsageError
from oppg.scripts.terminal import drop_unread_output, flush_output, show_messages

# Each is a module here with a `SCHEMA`, its `EXAMPLES` and a `run(request)`, and a file in conf/.
COMMANDS = {
    "train": "train an agent from rollouts",
    "evaluate": "play a trained policy",
    "export": "write a trained policy as an ONNX file",
    "tune": "search for the best settings",
    "report": "compare the runs in a folder, in tables and figures",
    "exact": "iterate a pair of operators exactly, on a finite environment",
    "validate": "hold a pair's sampled gradient against exact ground truth",
    "figures": "redraw the paper's figures",
}


def launch() -> int:
    """As a process of its own. Most of what the collector would scan is libraries, for good."""
    gc.set_threshold(700_000)  # the first collection waits until they are imported
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    try:
        status = main()
    except BrokenPipeError:
        if not drop_unread_output():  # some other pipe broke
            raise
        status = 128 + signal.SIGPIPE
    finally:
        flush_output()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # exit handlers would print a traceback
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        "oppg",
        usage="oppg COMMAND [key=value ...]",
        description="Policy-gradient methods as two swappable operators.\n\ncommands:\n"
        + "".join(f"  {name:10}{purpose}\n" for name, purpose in COMMANDS.items()),
        epilog="oppg COMMAND --help lists that command's settings.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, help=argparse.SUPPRESS)
    show_messages()
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        return _run(command, arguments[1:])
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else 2)
    except (OppgError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(f"oppg: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1


def _run(name: str, arguments: Sequence[str]) -> int:
    from oppg.conf.composition import Composer

    parser = argparse.ArgumentParser(f"oppg {name}", description=COMMANDS[name], add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="a choice or a setting")
    parser.add_argument("-h", "--help", action="store_true", help="show this")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c")
    folder_flags = "-cd", "--config-dir", "--config-path", "-cp"
    parser.add_argument(
        *folder_flags, action="append", default=[], metavar="DIR", help="your own groups"
    )
    parser.add_argument(
        "-cn", "--config-name", default=name, metavar="NAME", help="the file to start from"
    )
    parser.add_argument("--show", action="store_true", help="print the settings and stop")
    options = parser.parse_intermixed_args(arguments)

    command = importlib.import_module(f"oppg.scripts.{name}")
    if key := getattr(command, "POSITIONAL", None):  # a sweep's folders have = in their names
        options.overrides = [
            f"{key}={word}" if "=" not in word or Path(word).is_dir() else word
            for word in options.overrides
        ]
    composer = Composer(command.SCHEMA, options.config_name, options.config_dir)
    if options.help or options.show:
        from oppg.scripts import usage

        if options.show:
            request = composer.compose(options.overrides)
            values = command.resolved(request) if hasattr(command, "resolved") else request.values
            print(usage.settings(command.SCHEMA, values), end="")
        else:
            print(
                parser.format_help(),
                usage.reference(command.SCHEMA, composer),
                command.EXAMPLES,
                sep="\n",
            )
        return 0
    if options.multirun or any(word.startswith("launcher=") for word in options.overrides):
        from oppg.scripts.sweep import sweep

        return sweep(name, composer, options.overrides)
    status: int = command.run(composer.compose(options.overrides))
    return status

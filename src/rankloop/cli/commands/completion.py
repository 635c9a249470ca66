"""`rankloop completion`."""

import click
from click.shell_completion import shell_complete


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and flags.

    \b
    Add a line to your shell's start-up file:
      ~/.bashrc                   eval "$(rankloop completion bash)"
      ~/.zshrc                    eval "$(rankloop completion zsh)"
      ~/.config/fish/config.fish  rankloop completion fish | source
    """
    root = ctx.find_root().command
    shell_complete(root, {}, "rankloop", "_RANKLOOP_COMPLETE", f"{shell}_source")

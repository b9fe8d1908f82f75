"""`chit run` as a job of a real shell: Ctrl-Z, and what its output may do to the terminal."""

import os
import signal
import termios

import pytest

from harness import need, wait_for
from harness.process import children
from harness.sandbox import USERS
from harness.terminal import Shell

CTRL_C, CTRL_Z = "\x03", "\x1a"
MODES_ON = b"\x1b[?1049h\x1b[?1003h\x1b[?1004h\x1b[>1u"
MODES_OFF = b"\x1b[<u\x1b[?1049l\x1b[?1003l\x1b[?1004l"

# It reads single keys, and answers Ctrl-Z with HOW.
FULL_SCREEN = f"""
import os, signal, tty
tty.setraw(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
os.write(1, {MODES_ON!r} + b"drawn")
while (key := os.read(0, 1)) != b"q":
    if key == b"\\x1a":
        os.write(1, b"\\x1b[6n")
        HOW
        signal.sigwait([signal.SIGCONT])
        os.write(1, b"continued")
"""
WAITS = "signal.signal(signal.SIGTSTP, lambda *_: None); os.kill(0, signal.SIGTSTP)"
STOPS_ITSELF = "os.kill(os.getpid(), signal.SIGTSTP)"


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker):
    return make_shared_broker(uid=request.param)


@pytest.fixture
def shell(host):
    with Shell(host) as shell:
        yield shell


def start(shell, script, line="chit run -- sh script"):
    """Returns once the script is about to run."""
    (shell.dir / "script").write_text(f"echo started\n{script}")
    shell.type(f"{line}\n")
    shell.expect("started")


def suspend(shell):
    shell.type(CTRL_Z)
    shown = shell.expect("Stopped")
    shell.prompt()
    return shown


def finish(shell, keys):
    """Ends the job in the foreground, and returns its status."""
    shell.type(keys)
    shell.expect("ended: 0 leases")
    shell.prompt()
    return int(shell.enter("echo $?"))


def await_raw(shell):
    wait_for(lambda: not shell.modes[3] & termios.ICANON)


def await_sleepers(shell, *states):
    wait_for(lambda: sorted(shell.states("sleep")) == sorted(states), f"sleepers in {states}")


def test_ctrl_z_stops_every_process_and_fg_and_bg_resume_them(shell):
    modes = shell.modes
    start(shell, "setsid sleep 600 & (trap '' TSTP; exec sleep 600) & read word; exit $word")
    await_sleepers(shell, "S", "S")
    suspend(shell)
    await_sleepers(shell, "T", "T")
    shell.enter("bg")
    await_sleepers(shell, "S", "S")
    assert shell.modes == modes and shell.enter("echo mine") == b"mine\r\n"
    shell.enter("kill -TSTP %1")
    await_sleepers(shell, "T", "T")
    wait_for(lambda: b"Stopped" in shell.enter("jobs"))
    shell.enter("bg")
    await_sleepers(shell, "S", "S")
    shell.type("fg\n")
    await_raw(shell)
    assert finish(shell, "7\r") == 7 and shell.modes == modes


@pytest.mark.parametrize("how", [WAITS, STOPS_ITSELF], ids=["waits", "stops-itself"])
def test_a_full_screen_program_is_suspended_and_gets_its_modes_back(shell, how):
    (shell.dir / "tui.py").write_text(FULL_SCREEN.replace("HOW", how))
    start(shell, "exec /usr/bin/python3 -S tui.py")
    assert MODES_ON in shell.expect("drawn")
    shell.lagging = True
    assert MODES_OFF in suspend(shell)
    assert shell.enter("echo clean") == b"clean\r\n"
    shell.type("fg\n")
    assert MODES_ON in shell.expect("continued")
    assert finish(shell, "q") == 0


def test_a_full_screen_program_stops_again_in_the_background(shell):
    start(shell, "stty raw; printf '\\033[?1003hdrawn'; exec sleep 600")
    shell.expect("drawn")
    os.kill(children(shell.process.pid)[0], signal.SIGTSTP)
    assert b"\x1b[?1003l" in shell.prompt()
    shell.enter("set -b")
    shell.type("bg\n")
    assert b"\x1b[?1003h" not in shell.expect("Stopped")
    shell.type("kill %1\n")
    shell.expect("ended: 0 leases")


def test_vim_tidies_up_and_comes_back(shell):
    start(shell, f"exec {need('vim')} -u NONE -i NONE -n -N note")
    shell.expect("[New]")
    suspend(shell)
    shell.enter("set -b")
    shell.type("bg\n")
    assert b"~" not in shell.expect("Stopped")
    shell.type("fg\n")
    await_raw(shell)
    shell.expect("~")
    assert finish(shell, "ikept\x1b:wq\r") == 0
    assert (shell.dir / "note").read_text() == "kept\n"


def test_a_shell_inside_suspends_its_own_jobs(shell):
    start(shell, "PS1=inner: exec bash --norc -i")
    shell.expect("inner:")
    shell.type("sleep 600\r")
    await_sleepers(shell, "S")
    shell.type(CTRL_Z)
    shell.expect("inner:")
    shell.type("sleep 600 & suspend\r")
    shell.prompt()
    shell.type("fg\n")
    shell.expect("inner:")
    await_sleepers(shell, "S", "T")  # the job that was stopped before stays so
    assert finish(shell, "kill -9 %1; disown -a; exit 4\r") == 4


@pytest.mark.parametrize(
    "line", ["sh -c 'chit run sh script; exit $?'", "chit run sh script | cat"]
)
def test_ctrl_z_stops_the_script_or_pipeline_around_it(shell, line):
    start(shell, "exec sleep 600", line)
    await_sleepers(shell, "S")
    suspend(shell)
    await_sleepers(shell, "T")
    shell.type("fg\n")
    await_sleepers(shell, "S")
    shell.type(CTRL_C)
    shell.expect("ended: 0 leases")


def test_without_job_control_ctrl_z_does_not_hang(shell):
    (shell.dir / "tui.py").write_text(FULL_SCREEN.replace("HOW", WAITS))
    start(shell, "exec /usr/bin/python3 -S tui.py", "exec chit run sh script")
    shell.expect("drawn")
    shell.type(CTRL_Z)
    assert MODES_OFF in shell.expect("continued")
    shell.type("q")
    shell.expect("ended: 0 leases")
    assert shell.process.wait() == 0


def test_the_deadline_ends_a_suspended_run(shared_broker):
    with Shell(shared_broker) as shell:
        shell.type("chit run --ttl 3s -- sh -c 'kill -TSTP 0; sleep 600'\n")
        shell.expect("Stopped")
        shell.expect("time ran out")
        wait_for(lambda: b"Exit 124" in shell.enter("jobs"))


def test_a_run_without_a_terminal_can_be_suspended(shell):
    start(shell, "exec sleep 600", "chit run sh script </dev/null 2>&1 | cat")
    await_sleepers(shell, "S")
    suspend(shell)
    await_sleepers(shell, "T")
    shell.enter("bg")
    await_sleepers(shell, "S")


def test_output_cannot_reach_the_clipboard(shell):
    kept = "\x1b[1;38:2::1:2:3mé\x1b[m\x1b]0;title\a\x1b]8;;https://a.test\x1b\\link".encode()
    (shell.dir / "output").write_bytes(
        b"\x1b]52;c;aGk=\a\x1b]52;c;?\x1b\\\x1bPtmux;\x1b\x1b]52;c;aGk=\a\x1b\\"
        b"\x1b]1337;File=:aGk=\a\x1b]5522;type=read\x1b\\\x1b[21t\x05" + kept
    )
    script = r"printf '\033]5'; sleep .05; printf '2;c;aGk=\a' >/dev/tty; cat output >&2; echo ."
    start(shell, script)
    assert shell.expect(".\r\n") == b"\r\n" + kept


def test_an_eight_bit_terminal_gets_its_letters_and_no_c1_control(shell):
    script = r"printf '\351 \303\23552;c;aGk=.'"  # in UTF-8, the second letter hides an OSC
    start(shell, script, "LANG=de_DE.ISO-8859-1 chit run sh script")
    assert shell.expect(".") == b"\r\n\xe9 \xc3?52;c;aGk="


def test_a_program_gets_its_answers_and_the_shell_gets_none(shell):
    script = r"""
        stty raw -echo; printf '\033[6n'; head -c6 | tr '\033' E; printf ' asked'; head -c1
        printf '\033[6n\033[c\033[6n\033[?1000h\033[>4;2m\033]0;unfinished'
    """
    start(shell, script)
    assert shell.expect(" asked").endswith(b"E[7;7R")
    shell.lagging = True
    shell.type("x")
    shown = shell.expect("ended: 0 leases")
    assert b"\x1b[?1000l\x1b[>4m" in shown and b"unfinished" not in shown
    shell.prompt()
    shell.type("read -t 0 && echo left over; echo checked\n")
    assert shell.prompt() == b"read -t 0 && echo left over; echo checked\r\nchecked\r\n"


def test_nothing_is_asked_of_a_terminal_that_the_command_does_not_read(shell):
    start(shell, r"printf '\033[6n\033[c\033[?1003h\033[31mred'", "chit run sh script </dev/null")
    assert shell.expect("red").lstrip() == b"\x1b[31m"


def test_a_stalled_terminal_does_not_hold_up_the_deadline(shared_broker):
    master, slave = os.openpty()
    done = shared_broker.run([], "yes", "--ttl", "300ms", stdout=slave, check=124)
    assert "time ran out" in done.stderr
    os.close(master)
    os.close(slave)

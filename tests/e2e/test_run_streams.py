"""A command in `chit run` gets only the access that a redirection gave, and all of that."""

import hashlib
import os
import signal
import socket
import subprocess

import pytest

from harness import run, scratch, wait_for
from harness.sandbox import USERS
from harness.terminal import descendants


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker):
    return make_shared_broker(uid=request.param)


@pytest.fixture
def bash(host):
    """Runs a script outside, where $OUT is a directory that the sandbox does not see."""

    def bash(script, **options):
        env = {**host.env, "OUT": scratch(host.uid)}
        return run("bash", "-c", script, env=env, uid=host.uid, cwd=scratch(host.uid), **options)

    return bash


@pytest.mark.parametrize("deleted", [False, True])
def test_a_file_as_input_cannot_be_changed(bash, deleted):
    done = bash(
        f"""
        echo precious > $OUT/file; chmod 644 $OUT/file; exec 3< $OUT/file
        {"rm $OUT/file" if deleted else ""}
        chit run -- sh -c 'cat; chmod 666 /dev/stdin; echo lost > /dev/stdin' <&3
        cat /dev/fd/3; stat -Lc %a /dev/fd/3"""
    )
    assert done.stdout.split() == ["precious", "precious", "644"]


def test_a_file_as_input_stays_read_only_in_new_namespaces_and_can_be_sought_in(bash):
    done = bash(
        """
        seq 3 > $OUT/file
        { read _; chit run -- unshare -rm sh -c '
            head -n1; stat -Lc %F /dev/stdin; touch /tmp/x
            mount --bind /dev/stdin /tmp/x && mount -o remount,bind,rw /tmp/x && echo lost > /tmp/x
            mount -o remount,bind,rw /dev/stdin; echo lost > /dev/stdin'
        cat; } < $OUT/file; cat $OUT/file"""
    )
    assert done.stdout.splitlines() == ["2", "regular file", "3", "1", "2", "3"]


def test_a_log_can_only_be_added_to(bash):
    done = bash(
        """
        echo private > $OUT/log
        chit run -- sh -c 'dd if=/dev/stdout of=seen iflag=nonblock 2>/dev/null
            echo one > /dev/stdout; echo two > /dev/stderr' >> $OUT/log 2>&1
        cat seen; head -n3 $OUT/log"""
    )
    assert done.stdout.split() == ["private", "one", "two"]


def test_a_directory_is_refused(bash):
    done = bash("chit run -- sh -c 'touch /dev/stdin/made' < $OUT; echo $?; ls $OUT")
    assert done.stdout == "2\n" and "standard input is a directory" in done.stderr


def test_a_pipe_cannot_be_used_the_other_way(bash):
    done = bash(
        """
        mkfifo $OUT/in $OUT/out; exec 3<> $OUT/in 4<> $OUT/out; echo private >&4
        chit run -- sh -c 'echo planted > /dev/stdin
            dd if=/dev/stdout of=seen iflag=nonblock' < $OUT/in > $OUT/out
        echo end >&3; echo end >&4; head -n1 <&3; head -n1 <&4; cat seen"""
    )
    assert done.stdout.split() == ["end", "private"]


def test_a_socket_is_used_in_one_direction_each(host):
    near, far = socket.socketpair()
    with near, far:
        near.sendall(b"first\nsecond\n")
        script = "read word; echo $word; test ! -S /dev/stdout; ! echo planted >&0; ! read _ <&1"
        host.run([], script, stdin=far, stdout=far)
        assert (near.recv(100), far.recv(100)) == (b"first\n", b"second\n")


def test_a_stream_that_is_open_the_wrong_way_gives_nothing(bash):
    done = bash(
        """
        echo private > $OUT/file
        chit run -- sh -c 'cat /dev/stdin >&2; echo lost > /dev/stdout' 0>> $OUT/file 1< $OUT/file
        cat $OUT/file"""
    )
    assert done.stdout == "private\n" and "private" not in done.stderr


def test_dev_null_is_passed_as_it_is(bash):
    bash("chit run -- sh -c 'test -c /dev/stdin -a -c /dev/stdout' </dev/null >/dev/null")


def test_both_outputs_keep_their_order(bash):
    script = "for i in $(seq 500); do echo $i; echo $i >&2; done; exit 3"
    done = bash(f"chit run -- sh -c '{script}' > $OUT/log 2>&1; echo $?; head -n1000 $OUT/log")
    assert done.stdout.split() == ["3", *(str(i // 2) for i in range(2, 1002))]


def test_large_data_passes_through_unchanged(host):
    data = b"\x1b]52;c;aGk=\a" + os.urandom(8 << 20)
    back = host.run([], "cat", input=data, text=False).stdout
    assert hashlib.sha256(back).digest() == hashlib.sha256(data).digest()


def test_head_ends_the_command(bash):
    done = bash("chit run -- yes | head -n1; echo ${PIPESTATUS[0]}")
    assert done.stdout.split() == ["y", str(128 + signal.SIGPIPE)]


@pytest.mark.parametrize("feed", ["seq 4 > list; exec < list", "exec < <(seq 4)"])
def test_input_that_the_command_does_not_read_is_left(bash, feed):
    done = bash(f"{feed}; chit run true; read x; echo $x; chit run sh -c 'read _'; cat")
    assert done.stdout.split() == ["1", "3", "4"]


def test_output_that_cannot_be_written_is_a_failure(bash):
    done = bash("trap '' XFSZ; ulimit -f 1024; chit run -- head -c 1025K /dev/zero > big", check=1)
    assert "cannot write the command's standard output: File too large" in done.stderr


def test_a_slow_reader_gets_everything_and_holds_up_no_signal_or_deadline(host):
    def start(*words, **streams):
        return host.spawn("run", *words, cwd=scratch(host.uid), stdin=subprocess.PIPE, **streams)

    def sandbox_stands(process):
        return any(name == "bwrap" for name, _ in descendants(process.pid).values())

    script = "head -c 100000 /dev/zero; echo written >&2"
    with start("sh", "-c", script) as patient, start("sh", "-c", script) as stopped:
        with start("--ttl", "500ms", "yes", stderr=subprocess.STDOUT) as late:
            for process in patient, stopped:
                assert process.stderr.readline() == "written\n"
                wait_for(lambda: not sandbox_stands(process))
            stopped.terminate()
            assert (stopped.wait(), late.wait()) == (128 + signal.SIGTERM, 124)
        assert len(patient.communicate()[0]) == 100000 and patient.returncode == 0

"""breakpoint() in an env gives a prompt at the trainer's terminal."""

import os
import select
import time

import pytest
from helpers import finish, start_script, wait_until

SCRIPT = """
    import fcntl, os, subprocess, sys, termios, envring, toy_envs
    class Puzzling(toy_envs.Faulty):
        def misbehave(self, action):
            clue = 1000 * int(action)
            if action == 5:
                program = subprocess.run(["cat"], stderr=subprocess.DEVNULL)
                print("read", program.returncode, open("/dev/stdin").readline())
            elif action == 6:
                subprocess.run(["sh", "-c", "echo Password: && read word </dev/tty && echo got $word"], check=True)
            elif action:
                breakpoint()
    if __name__ == "__main__":
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        envs = envring.AsyncVectorEnv([Puzzling] * 2, context=METHOD, step_timeout=0.5)
        envs.reset()
        print("rewards", envs.step([1, 2])[1].tolist(), flush=True)
        envs.step([5, 0])
        envs.step([0, 6])
        print("the trainer reads", input(), flush=True)
"""


class Terminal:
    def __init__(self):
        self.near, self.far = os.openpty()
        self.screen = ""

    def read(self, seconds):
        if select.select([self.near], [], [], seconds)[0]:
            self.screen += os.read(self.near, 65536).decode()

    def expect(self, text, count=1):
        deadline = time.monotonic() + 60
        while self.screen.count(text) < count:
            assert time.monotonic() < deadline, self.screen
            self.read(0.1)

    def type(self, line):
        os.write(self.near, f"{line}\n".encode())

    def close(self):
        os.close(self.near)
        os.close(self.far)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_envs_take_turns_at_the_prompt_and_the_timeout_waits(own, tmp_path, method):
    terminal = own(Terminal())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.far)
    trainer = start_script(tmp_path, SCRIPT.replace("METHOD", repr(method)), start_new_session=True, **streams)
    try:
        terminal.expect("(Pdb)")
        time.sleep(1)
        terminal.read(0)
        assert terminal.screen.count("(Pdb)") == 1
        for prompts in (1, 3):
            terminal.expect("(Pdb)", prompts)
            terminal.type("p clue + 7")
            terminal.expect("(Pdb)", prompts + 1)
            terminal.type("continue")
        terminal.expect("rewards [1.0, 1.0]")
        assert "1007" in terminal.screen and "2007" in terminal.screen
        terminal.type("for the env")
        terminal.expect("read 1 for the env")
        terminal.expect("Password:")
        terminal.type("sesame")
        terminal.expect("got sesame")
        terminal.type("this")
        terminal.expect("the trainer reads this")
        assert trainer.wait(20) == 0
    finally:
        trainer.kill()


def test_a_constructor_stops_in_the_trainer_and_its_worker_and_ctrl_c_at_a_prompt_ends_the_run(own, tmp_path):
    terminal = own(Terminal())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.far)
    source = SCRIPT.replace("METHOD", "None").replace(
        "[Puzzling] * 2", "[lambda: breakpoint() or Puzzling(), Puzzling]"
    )
    # After `continue` in the trainer, pdb keeps Ctrl-C for itself, as it does under Gymnasium.
    source = source.replace("envs.reset()", "import signal; signal.signal(2, signal.default_int_handler); envs.reset()")
    trainer = start_script(tmp_path, source, start_new_session=True, **streams)
    try:
        for stop in (1, 2):
            terminal.expect("(Pdb)", stop)
            terminal.type("continue")
        terminal.expect("(Pdb)", 3)
        assert "misbehave()" in terminal.screen
        os.write(terminal.near, b"\x03")
        assert trainer.wait(30) != 0
        terminal.read(0)
        assert "KeyboardInterrupt" in terminal.screen and "in time" not in terminal.screen
    finally:
        trainer.kill()


def test_ctrl_c_at_a_programs_prompt_reaches_the_trainer(own, tmp_path):
    terminal = own(Terminal())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.far)
    source = SCRIPT.replace("METHOD", "None").replace("[1, 2]", "[6, 0]")
    trainer = start_script(tmp_path, source, start_new_session=True, **streams)
    try:
        terminal.expect("Password:")
        wait_until(lambda: os.tcgetpgrp(terminal.near) != trainer.pid)
        os.write(terminal.near, b"\x03")
        terminal.expect("KeyboardInterrupt")
    finally:
        trainer.kill()


def test_with_no_terminal_the_error_says_what_to_do(tmp_path):
    with open(os.devnull) as nothing:
        trainer = start_script(tmp_path, SCRIPT.replace("METHOD", "None"), stdin=nothing, start_new_session=True)
    assert "DummyVecEnv" in finish(trainer, status=1)[1]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_debugger_on_a_reopened_terminal_answers_as_under_the_replaced_class(own, tmp_path, method):
    terminal = own(Terminal())
    source = f"""
        import fcntl, pdb, sys, termios, gymnasium as gym, toy_envs
        def stop(env):
            debugger = pdb.Pdb(stdin=open("/dev/tty"), nosigint=True, readrc=False)
            debugger.use_rawinput, env.bonus = False, 0
            debugger.set_trace()
            return env.bonus
        if __name__ == "__main__":
            import envring
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            pools = [module.AsyncVectorEnv([toy_envs.Faulty], context={method!r}) for module in (gym.vector, envring)]
            print("answers", *(envs.call("evaluate", stop) for envs in pools), flush=True)
    """
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.far)
    trainer = start_script(tmp_path, source, start_new_session=True, **streams)
    try:
        for prompts, line in enumerate(["env.bonus = 7", "continue"] * 2, 1):
            terminal.expect("(Pdb)", prompts)
            terminal.type(line)
        terminal.expect("answers (7,) (7,)")
    finally:
        trainer.kill()

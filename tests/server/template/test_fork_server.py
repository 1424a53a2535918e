"""Later pools are forked from the first one's interpreter, and each sees the trainer as it is then."""

from helpers import run_script

PROGRAM = """
    import multiprocessing, os, resource
    import envring, gymnasium as gym, psutil
    from helpers import wait_until_gone, worker_pids

    class Probe(gym.Wrapper):
        def __init__(self, counter=None):
            super().__init__(gym.make("Mine-v0"))
            self.counter = counter

        def look(self):
            if self.counter:
                self.counter.value += 1
            umask = os.umask(0o22)
            limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            return self.unwrapped.g, os.getenv("STAGE"), os.getcwd(), umask, limit, sorted(os.sched_getaffinity(0))

    def run(gravity, counter=None):
        gym.register("Mine-v0", "gymnasium.envs.classic_control:PendulumEnv", kwargs={{"g": gravity}})
        envs = envring.AsyncVectorEnv([lambda: Probe(counter)], context="forkserver")
        seen, template = envs.call("look")[0], psutil.Process(worker_pids(envs)[0]).parent()
        server = template.parent()
        envs.close()
        wait_until_gone([template])
        assert seen[0] == gravity and server.ppid() == os.getpid()
        return seen, server

    if __name__ == "__main__":
{}
"""


def test_a_later_pool_has_the_same_server_and_its_own_registry_and_objects(tmp_path):
    main = """
        counter = multiprocessing.get_context("forkserver").Value("i", 0)
        servers = {run(1.0, counter)[1], run(2.0, counter)[1], run(3.0, counter)[1]}
        assert len(servers) == 1 and counter.value == 3
        servers.pop().kill()
        run(4.0, counter)
    """
    assert "Traceback" not in run_script(tmp_path, PROGRAM.format(main))[1]


def test_each_pool_has_the_surroundings_of_its_moment_and_old_servers_end(tmp_path):
    main = """
        first = run(1.0)[1]
        os.environ["STAGE"] = "late"
        assert run(1.0)[0][1] == "late"
        os.mkdir("inner"), os.chdir("inner")
        assert run(1.0)[0][2] == os.getcwd()
        os.umask(0o77)
        assert run(1.0)[0][3] == 0o77
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 40, 1 << 40))
        assert run(1.0)[0][4] == 1 << 40
        os.sched_setaffinity(0, cores := [max(os.sched_getaffinity(0))])
        assert run(1.0)[0][5] == cores
        wait_until_gone([first])
    """
    assert "Traceback" not in run_script(tmp_path, PROGRAM.format(main))[1]

"""What run does, on a mount and in an exported folder alike. A place has sh(script), which starts there, and rig."""

import base64
import hashlib
import json

import pytest
from rig import eventually

IMAGE = bytes(range(256)) * 40
FORKING_SHELLS = [pytest.param("bash", marks=pytest.mark.slow), "dash", "busybox sh"]  # bash retries a fork for 15 s


def servers_for_run(rig):
    return {"m": rig.mock(), "@a/b": rig.mock(), "quick": rig.mock(timeout=0.5), "bad": {"command": "false"}}


class RunCases:
    """A subclass has the fixture place, and until_sent(place): a script that waits until m has a long call."""

    @pytest.mark.parametrize("shell", ["bash", "dash", "busybox sh"])
    def test_words_files_and_exit_statuses(self, place, shell):
        output = place.sh(f"""
            run() {{ tool=$1; shift; {shell} "$tool/run" "$@" 2>&1; echo "[$?]"; }}
            file=$(mktemp); printf 'a "b"\\n$c\\n' > "$file"
            run m/echo 'text=$(x) *'; run m/echo "text@=$file"; echo '{{"text": "in"}}' | run m/echo -
            run m/echo --text - --json; run m/echo txt=1; run m/echo text@=/no/file; run m/echo --help | sed -n '1p;$p'
            printf 'a\\0sleep=9' > "$file"; run m/echo "text@=$file"
            run m/do '{{"error": {{"code": 1, "message": "no"}}}}'; run quick/do silent=1 | tail -n 1
            run @a/b/do '{{"ask": {{}}}}'; run m/peek; rm "$file"
        """)
        assert output.splitlines() == [
            *["$(x) *", "[0]", 'a "b"', "$c", "[0]", "in", "[0]"],
            *['{"content": [{"type": "text", "text": "-"}]}', "[0]"],
            *["the tool has no argument txt; did you mean text?", "[2]", "run: cannot read /no/file", "[2]"],
            *["m/echo(text: string)", "[0]"],
            *["a file given as an argument has NUL bytes, so it is not UTF-8 text", "[2]"],
            *["no (JSON-RPC error 1)", "[1]", "[4]", '{"action": "decline"}', "[0]", "peek", "[0]"],
        ]
        assert len(place.rig.called()) == 8

    @pytest.mark.parametrize("shell", FORKING_SHELLS)
    def test_a_shell_that_cannot_fork_never_says_that_a_call_did_not_run(self, place, shell):
        """Each limit stops run at a later fork. Root has no such limit. bash tries for 15 s, so they run together."""
        if place.sh("id -u") != "0\n":
            pytest.skip("only root can become other users")
        lines = place.sh(f"""
            for limit in 1 2 3 4; do
                user=$((3000000 + $$ % 100000 * 4 + limit))
                {{ setpriv --reuid $user --inh-caps +dac_override --ambient-caps +dac_override \\
                    prlimit --nproc=$limit {shell} m/do/run text=$limit >/dev/null 2>&1; echo $limit $?; }} &
            done; wait
        """)
        statuses = dict(line.split() for line in lines.splitlines())
        assert statuses["1"] in ("3", "4") and statuses["4"] == "0" and set(statuses.values()) <= {"0", "3", "4"}
        assert {statuses[str(call["text"])] for call in place.rig.called()} <= {"0", "4"}

    def test_large_arguments_large_results_and_attachments(self, place):
        image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(IMAGE).decode()}
        output = place.sh(f"""
            seq 100000 | m/echo/run text@=- | md5sum
            m/do/run '{{"text": "é\\u0000\\n", "times": 1000000}}' | md5sum
            cd m/do; md5sum < "$(./run '{json.dumps({"result": {"content": [image]}})}' | sed 's/.* //; s/.$//')"
        """)
        wanted = "".join(f"{n + 1}\n" for n in range(100000)).encode(), "é\0\n".encode() * 1000000, IMAGE
        assert output.split()[::2] == [hashlib.md5(each).hexdigest() for each in wanted]

    def test_it_is_a_program_that_a_signal_cancels_and_its_help_can_be_pasted(self, place):
        output = place.sh(f"""
            cd m/echo; eval "$(grep '^  ./run' help)"
            ../do/run sleep=61 2>&1 &
            {self.until_sent(place)}
            kill $!; wait $!; echo $?
        """)
        assert output.splitlines() == ["TEXT", "cancelled while the server had it; the outcome is unknown", "4"]
        eventually(lambda: place.rig.journal("cancel"))

    def test_bin_can_go_on_the_path(self, place):
        output = place.sh("""
            PATH=$PWD/.bin:$PATH; cd /; m.echo text=one; echo two | a_b.echo text@=-; m.echo 2>/dev/null; echo $?
            command -v m.nothing || echo none
        """)
        assert output.split() == ["one", "two", "2", "none"]

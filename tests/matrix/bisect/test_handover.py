import subprocess

from matrix.bisect import handover


def test_git_bisect_takes_the_last_step(tmp_path):
    def git(*arguments):
        command = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            *arguments,
        ]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "-q")
    main = []
    for at in range(6):
        (tmp_path / "state").write_text(f"{int(at >= 2)} {at}")
        git("add", "state")
        git("commit", "-qm", f"Change {at}")
        main.append(git("rev-parse", "HEAD"))
    tree = git("rev-parse", "HEAD^{tree}")
    old, new = (
        git("commit-tree", tree, "-m", f"2026-12-01 nightly release ({main[at]})") for at in (0, -1)
    )
    (tmp_path / handover.STEP).write_text("#!/bin/sh\nexit $(cut -c1 state)")
    (tmp_path / handover.STEP).chmod(0o755)
    (tmp_path / handover.START).write_text(handover.start_script((old, True), (new, True)))
    subprocess.run(["sh", tmp_path / handover.START], cwd=tmp_path, check=True)
    assert git("rev-parse", "refs/bisect/new") == main[2]

"""What a call does to files, in the tools of many agents."""

import json

import pytest

from proxy.history.calls import ToolCall
from proxy.history.files import is_same, keys_to_find, keys_to_store, normal

TEXT = "a = 1\nb = 2\n"
ADD = "*** Begin Patch\n*** Add File: a.py\n+a = 1\n*** End Patch"
UPDATE = "*** Begin Patch\n*** Update File: a.py\n@@\n-a = 1\n+a = 2\n*** End Patch"


def does(tool, arguments):
    call = ToolCall(tool, arguments if isinstance(arguments, str) else json.dumps(arguments))
    return "; ".join(
        f"{one.verb.name.lower()} {one.path}{' in part' * bool(one.span)}" for one in call.accesses
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Write", {"file_path": "/r/a.py", "content": TEXT}, "write /r/a.py"),
        ("write", {"filePath": "./a.py", "content": ""}, "write a.py"),
        ("write_file", {"path": "a.py", "content": "x", "mode": "rewrite"}, "write a.py"),
        ("write_to_file", {"TargetFile": "C:\\r\\a.py", "CodeContent": TEXT}, "write C:/r/a.py"),
        ("write_to_file", {"path": "a.py", "content": TEXT, "line_count": 2}, "write a.py"),
        ("speichern", {"filename": "a.py", "inhalt": TEXT}, "write a.py"),
        ("str_replace_editor", {"command": "create", "path": "a.py", "file_text": TEXT}, "write a.py"),
        ("edit", {"filePath": "a.py", "oldString": "", "newString": TEXT}, "write a.py"),
        ("push", {"files": [{"path": "a.py", "content": TEXT}]}, "write a.py"),
        ("Edit", {"file_path": "a.py", "old_string": "a", "new_string": TEXT}, "edit a.py"),
        ("edit", {"path": "a.py", "edits": [{"oldText": "a", "newText": TEXT}]}, "edit a.py"),
        ("editor", {"command": "insert", "path": "a.py", "insert_line": 0, "new_str": TEXT}, "edit a.py"),
        ("replace_lines", {"path": "a.py", "start_line": 1, "end_line": 2, "content": TEXT}, "edit a.py"),
        ("insert_content", {"path": "a.py", "line": 0, "content": TEXT}, "edit a.py"),
        ("append_file", {"path": "a.py", "content": TEXT}, "edit a.py"),
        ("write_file", {"path": "a.py", "content": TEXT, "append": True}, "edit a.py"),
        ("write_file", {"path": "a.py", "content": TEXT, "mode": "append"}, "edit a.py"),
        ("NotebookEdit", {"notebook_path": "a.ipynb", "new_source": TEXT, "cell_id": "1"}, "edit a.ipynb"),
        ("read", {"path": "a.py", "offset": 1}, "read a.py"),
        ("read", {"path": "a.py", "offset": 40, "limit": 9}, "read a.py in part"),
        (
            "str_replace_editor",
            {"command": "view", "path": "a.py", "view_range": [3, 9]},
            "read a.py in part",
        ),
        ("read_many", {"paths": ["a.py", "b.py"]}, "read a.py; read b.py"),
        ("Grep", {"pattern": "a", "path": "a.py"}, ""),
        ("list_files", {"path": "src"}, ""),
        ("apply_patch", ADD, "write a.py"),
        ("apply_patch", {"patchText": UPDATE}, "edit a.py"),
        ("apply_patch", ADD.replace("*** Add", "*** Delete File: a.py\n*** Add"), "edit a.py; write a.py"),
        ("patch", {"diff": "--- /dev/null\n+++ b/a.py\n@@ -0,0 +1 @@\n+a"}, "write a.py"),
        ("shell", {"command": ["apply_patch", ADD]}, "write a.py"),
        ("shell", {"command": ["bash", "-lc", "cat > a.py <<E\nx\nE"], "workdir": "/r"}, "write /r/a.py"),
        ("exec", f"await tools.apply_patch({json.dumps(ADD)})", "write a.py"),
        ("exec", 'await tools.exec_command({cmd: "cat > a.py <<E\\nx\\nE"})', "write a.py"),
        ("python", {"code": "open('a.py', 'w').write('x')"}, "write a.py"),
        ("", "Next.\n<read_file>\n<path>a.py</path>\n</read_file>", "read a.py"),
        (
            "",
            "<write_to_file>\n<path>a.py</path>\n<content>\n<b>x</b>\n</content>\n</write_to_file>",
            "write a.py",
        ),
        ("", "Next.\n```bash\ncat a.py\n```", "read a.py"),
        ("write", {"path": "notes.md", "content": ADD}, "write notes.md"),
        ("write", '{"path": "a.py", "content": "cut o', ""),
    ],
)
def test_a_tool(tool, arguments, expected):
    assert does(tool, arguments) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat > a.py <<'EOF'\nif a > b.py:\n  it's\nEOF\ncat c.py", "write a.py; read c.py"),
        ("cd src && cat <<-E >'my file.py'\n\tx\n\tE", "write src/my file.py"),
        ("echo x >| a.py; printf y 1>b.py", "write a.py; write b.py"),
        ("cat <<E | sudo tee a.py > /dev/null\nx\nE", "write a.py"),
        ("cat > new <<E\nx\nE\nmv new a.py", "write new; write a.py"),
        ("python - <<E\nfrom pathlib import Path\nPath('a.py').write_text('x')\nE", "write a.py"),
        ("python - <<E\ns = open('a.py').read()\nopen('a.py', 'w').write(s)\nE", "edit a.py"),
        (f"apply_patch <<'E'\n{ADD}\nE", "write a.py"),
        ("echo x >> a.py; echo y | tee -a b.py", "edit a.py; edit b.py"),
        ("pytest > out.log 2>&1", "edit out.log"),
        ("sed 's/a/b/' a.py > new && mv new a.py", "edit new; edit a.py"),
        ("sed -i 's/a/b/' a.py", "edit a.py"),
        ('echo "a > b.py" >&2  # > c.py', ""),
        ("cat a.py b.py 2>/dev/null", "read a.py; read b.py"),
        ("nl -ba a.py | sed -n '5,9p'", "read a.py in part"),
        ("head -n 20 a.py", "read a.py in part"),
        ("cat a.py | wc -l", ""),
    ],
)
def test_a_script(script, expected):
    assert does("bash", {"command": script}) == expected


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("/r/src/a.py", "src/a.py", True),
        ("/home/me/a.py", "~/a.py", True),
        ("/r/src/data.py", "a.py", False),
        ("/r/src/a.py", "/src/a.py", False),
        ("src/a.py", "a.py", False),
    ],
)
def test_which_paths_name_one_file(one, other, expected):
    assert is_same(one, other) == is_same(other, one) == expected


def test_a_file_is_found_under_every_spelling_of_its_path():
    starts, folders = ["", "/", "~/", "../", "../../", "C:/", "$HOME/"], ["", "a/", "b/", "a/b/", "b/a/"]
    paths = [normal(f"{start}{folder}x.py") for start in starts for folder in folders]
    pairs = [(one, other) for one in paths for other in paths if is_same(one, other)]
    assert len(pairs) > 2 * len(paths)
    assert all(set(keys_to_store(one)) & set(keys_to_find(other)) for one, other in pairs)

"""What must be known about particular agents. All else that reads a history holds for any agent."""

import re

# Tags around what a person typed, even inside a tool's result: Cline, Roo, Kilo and Cursor.
WORD_TAGS = frozenset({"task", "feedback", "answer", "user_message", "user_query", "user_input"})

# Tags around what the agent adds to a user's message: Claude Code, Codex, Cline and goose.
NOTICE_TAG = re.compile(
    r"system[-_]reminder|environment_\w+|local-command-\w+|task-notification|turn[-_](?:context|aborted)"
)

# How a skill or a project's rules begin, in a user's message: Claude Code, Codex and pi.
RULES_HEADING = re.compile(
    r"\s*(?:Base directory for this skill|# AGENTS\.md instr|<skill|<user_instructions)"
)
RULES_FILE = re.compile(r"\b(?:SKILL|AGENTS|CLAUDE|GEMINI|QWEN|CONVENTIONS)\.md\b|\.(?:cline|cursor)rules\b")

# How a system prompt names the working folder: Claude Code, opencode and pi.
WORKING_FOLDER = re.compile(r"^[ -]*(?:Primary w|Current w|W)orking directory: (/.*)", re.M)

SKILL_LISTING = re.compile(r"skills are available|available skills", re.I)

# How the summary begins with which an agent has replaced its earlier history.
SUMMARY_HEADING = re.compile(
    r"<state_snapshot>|\[context compaction"
    r"|(?:summary|compacted)\b[^\n]{0,80}\b(?:conversation|session|so far)"
    r"|(?:conversation|session|context|language model)\b[^\n]{0,160}\b(?:summary|summari[sz]ed|compacted)",
    re.I,
)

# How an agent's complaint about the model's last reply begins, in the user's name.
COMPLAINT = re.compile(
    r"\W*(?:\w+ ){0,3}error[:\]]|.{0,200}\b(?:tool[ _-](?:call|use)|use a tool|SEARCH/REPLACE|edit format"
    r"|(?:previous|last) (?:response|reply|output)\b.{0,40}\b(?:empty|invalid|malformed|cut off|truncated))",
    re.I,
)

# How a model says what it is about to do.
ANNOUNCEMENT = re.compile(r"\W*(?:\w+\W+){0,2}(?:let me|let's|I'll|I will|I need to|I'm going to)\b", re.I)

# Words in a tool's name that show what kind of tool it is.
RULES_TOOL = re.compile(r"skill|rules|instructions", re.I)
QUESTION_TOOL = re.compile(r"question|clarify|(?:\b|_)ask|human|user_?input", re.I)
SUB_AGENT_TOOL = re.compile(r"^(?:new_|sub_?)?task$|agent|delegate", re.I)
PLAN_TOOL = re.compile(r"todo|plan(?![aet])|checklist|task_?(?:create|update)|(?:create|update)_?task$", re.I)

SHELL_TOOL = re.compile(r"(?:ba|z)?sh|shell|console|terminal|\w*bash\w*", re.I)
SEARCH_TOOL = re.compile(r"grep|glob|search|find|list|^ls$|tree|dir", re.I)

# How code that the model writes calls a tool, in Codex's `exec`.
INNER_CALL = re.compile(r"\btools\.(\w{1,80})\(")

# The names of arguments, and what a tool's name or its action argument says of an edit.
COMMAND_KEYS = ("command", "cmd", "commands", "script", "CommandLine")
FOLDER_KEYS = ("workdir", "cwd", "directory", "Cwd")
ACTION_KEYS = ("command", "mode", "action", "operation")
PATH_KEY = re.compile(r"\w*(?:path|file|file_?name)|uri", re.I)
FILES_KEY = re.compile(r"\w*(?:paths|files)", re.I)
CONTENT_KEY = re.compile(r"\w*(?:contents?|text)|data|code|body|source", re.I)
NEW_KEY = re.compile(r"new|replace", re.I)
EDIT_KEY = re.compile(
    r"old\w*|search\w*|find|\w*(?:diff|patch|edit|chunk|replacement|change)s?|append|insert\w*|cell\w*"
    r"|target_?content|anchor|after|before",
    re.I,
)
EDIT_ACTION = re.compile(r"^a$|append|insert|delete|remove|move|rename|undo|symbol", re.I)
QUERY_KEY = re.compile(r"pattern|query|regex|glob", re.I)
RANGE_KEY = re.compile(
    r"offset|limit|start|end|head|tail|pages?|\w*(?:lines?|ranges?)|line(?!_?count)\w*", re.I
)
START_KEY = re.compile(r"offset|start|range|from|^line$", re.I)

# How an agent labels a file that it attaches to a user's message: opencode, Claude Code, Cline and pi.
ATTACHED_FILE = re.compile(
    r"""(?:Called the Read tool with [^\n]{0,60}?[pP]ath":\s*|<file\w* (?:path|name)=)"([^"\n]{1,400})(?=")"""
)

# How a result begins where the agent passes on a person's answer to a call, or their refusal of it.
QUOTES_THE_USER = re.compile(
    r"""\W{0,3}(?:the\ )?(?:user|human)(?:'s)?\ (?:has\ )?
        (?:answer|repl[iy]|respon[ds]|sa[iy]|wrote|feedback|reject|den[iy]|declin|refus|approv|cho[os]|select
          |interrupt|cancel|provided|does(?:n't|\ not)\ want)""",
    re.IGNORECASE | re.VERBOSE,
)

# How a tool says that it has not made a change, where the API has no flag for that: pi, opencode and Codex.
REFUSED_CHANGE = re.compile(
    r"Could not |Found (?:\d+ occurrences|multiple matches)|You must read |No changes |E[A-Z]{4,6}: "
    r"|File .{1,400} (?:has been modified since|not found)|Tool execution aborted"
    r"|apply_patch verification failed|patch rejected"
)

# How an agent says that its user has not let a call run.
DENIED_CALL = re.compile(r"The user (?:rejected|denied|doesn't want to)|(?:exec command )?rejected by user")

# How output begins or ends, where an agent has no native calls and sends it as a user's message.
OUTPUT_LABEL = re.compile(
    r"""\s*(?: <(?:returncode|output|observation|stdout|stderr|result)[\s>]
             | <(?:tool|function|command)[_-](?:result|response|output)s?[\s>]
             | (?:observation|execution\ result|output|stdout|stderr
                 |(?:tool|command|(?:new\ )?terminal)\ (?:output|result|response)
               )s?(?:\ (?:of|from|for)\ [^\n:]{1,80})?\s*:
             | (?:exit|return)\ ?(?:code|status)\s*[:=]?\s*-?\d+\s*(?:\n|\Z)
             | \[[^\n]{1,200}\]\ result:
             | \{\s*"(?:returncode|exit_code|stdout|output)"
             | I\ ran\ this\ command: )""",
    re.IGNORECASE | re.VERBOSE,
)
# The lines that Codex and mini-swe-agent put before a command's output.
OUTPUT_HEADER = re.compile(
    r"(?:(?:Chunk ID|Exit code|Wall time|Process|Original token count|Total output lines)\b.*\n){1,6}"
    r"Output:\n|<returncode>-?\d+</returncode>\n<output>\n"
)
# The exit code that an agent puts before a command's output, which may itself mention other exit codes.
OWN_EXIT_CODE = re.compile(
    r"(?:Chunk ID.*\n)?(?:Wall time.*\n)?(?:Process exited with code |Exit code:? |<returncode>"
    r'|\{\s*"returncode": )(-?\d+)'
)
OUTPUT_ENDING = re.compile(r"bash-\$\s*\Z|\[(?:Command finished with )?exit code:? -?\d+\]\s*\Z")
CODE_FENCE = re.compile(
    r"(?:py(?:thon)?|[jt]sx?|(?:java|type)script|java|c|cpp|c\+\+|cs(?:harp)?|go|rust|rs|ruby|php|kotlin|swift"
    r"|lua|sql|html|css|xml|ya?ml|toml|ini|diff|md|markdown|te?xt)\s",
    re.IGNORECASE,
)

# The start of each message, where pi and opencode write a whole history into one for `/compact`.
TRANSCRIPT_LABEL = re.compile(
    r"^\[(User|Assistant(?: thinking| reasoning| tool calls?)?|Tool (?:result|error)|System update)\]: ", re.M
)
TRANSCRIPT_END = re.compile(r"\n(?:</conversation>|# Instructions)\n")

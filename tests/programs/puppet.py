"""A Python job that a test drives: each line of its input is code in a JSON text, and gets one line back."""

import json
import sys

scope = {}
for line in sys.stdin:
    source = json.loads(line)
    try:
        code = compile(source, "<puppet>", "eval")
    except SyntaxError:
        code = compile(source, "<puppet>", "exec")
    try:
        answer = eval(code, scope)
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer, default=repr), flush=True)

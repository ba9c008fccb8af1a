#!/usr/bin/env python3
"""Posts each event of a job to a chat channel.

CHAT_WEBHOOK=https://... ptlaunch --on-event /path/to/post_to_chat.py train.py

With --hosts or --hostfile, add --export CHAT_WEBHOOK, so that the hosts get the variable.
Slack, Mattermost and Google Chat all take a webhook message in this form.
"""

import html
import json
import os
import sys
import urllib.request

event = json.load(sys.stdin)
# The summary can quote the script, and a chat would take <...> in it for a link or a mention.
text = html.escape(f"ptlaunch job {event['job_id']}: {event['summary']}", quote=False)
request = urllib.request.Request(
    os.environ["CHAT_WEBHOOK"],
    data=json.dumps({"text": text}).encode(),
    headers={"Content-Type": "application/json"},
)
urllib.request.urlopen(request, timeout=10).close()

"""The warden: a process beside each run that refuses what the engine could only kill for.

It holds no policy. Each verdict comes from the kernel's judge, which also records the event.
"""

"""`april-bp ui`: the commands as forms, and run folders as pages. It holds no training logic.

    browser -> guard -> api -> supervisor -> `april-bp train` and the like, a process each
                         |         `-> watcher: reads their folders' journals
                         `-> helpers: processes that read data, for previews and answers

`static/` is the page: plain modules, with no build step.
"""

"""Runs a script in a worker thread, which thus is the first to import its packages, while the main thread waits."""

import runpy
import sys
import threading

del sys.argv[0]
worker = threading.Thread(target=runpy.run_path, args=(sys.argv[0],), kwargs={"run_name": "__main__"})
worker.start()
worker.join()

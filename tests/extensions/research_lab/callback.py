import forumsum as fs


class EventLog(fs.Callback):
    """Appends a line for each hook to a file, and stops the run at `stop_step`."""

    def __init__(self, path, stop_step=None):
        self.path = path
        self.stop_step = stop_step

    def _write(self, line):
        with open(self.path, "a") as file:
            print(line, file=file)

    def on_train_start(self, info):
        self._write(f"start {info.step}")

    def on_step_end(self, info):
        self._write(f"step {info.step}")
        if info.step == self.stop_step:
            info.stop()

    def on_validation_end(self, info):
        self._write(f"validation {info.step} {info.metrics['brevity']}")

    def on_train_end(self, info):
        self._write(f"end {info.step}")

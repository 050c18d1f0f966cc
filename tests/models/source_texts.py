"""The text of a model `Net` around a few statements, which "; " separates."""


def rows(table):
    return [row.strip() for line in table.splitlines() for row in line.split(" | ") if row.strip()]


def module(forward, constructor="pass", parameters="x"):
    def block(text):
        return "\n".join(f"        {line}" for line in text.split("; "))

    return (
        "class Net(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n{block(constructor)}\n"
        f"    def forward(self, {parameters}):\n{block(forward)}\n"
    )


def model(call, constructor="pass"):
    def block(text):
        return "\n".join(f"        {line}" for line in text.split("; "))

    return (
        "class Net(keras.Model):\n"
        f"    def __init__(self):\n        super().__init__()\n{block(constructor)}\n"
        f"    def call(self, x):\n{block(call)}\n"
    )


def chain(*entries):
    return f"def Net():\n    return keras.Sequential([{', '.join(entries)}])\n"

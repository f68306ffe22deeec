def show(history):
    pass


def warnings(history):
    return []

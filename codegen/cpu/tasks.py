"""How work is cut into tasks for the thread pool, in compiled ops and in eager use alike."""

#: The work in one task, in additions: about ten microseconds, which dwarfs handing it over.
GRAIN = 1 << 17
#: The elements to sort or to search for, and the bytes to copy, that are about as much work.
KEYS_PER_TASK, BYTES_PER_TASK = 1 << 11, 1 << 17
MAX_TASKS = 256

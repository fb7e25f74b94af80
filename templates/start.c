/* Starts a job in the sandbox with no signal blocked. bubblewrap runs with them blocked, so that Ctrl-C cannot end
 * it before the job has saved its work, and it would hand that on.
 *
 * The arguments are the paths to try for the program, an empty one, and the command. It needs no C library. */

enum { WRITE = 1, SIGPROCMASK = 14, EXECVE = 59, EXIT = 60 };
enum { SET_MASK = 2, STDERR = 2, NO_SUCH_FILE = -2, CANNOT_RUN = 126, NOT_FOUND = 127 };

static long call(long number, long first, long second, long third, long fourth) {
    register long in_r10 __asm__("r10") = fourth;
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third), "r"(in_r10)
                     : "memory", "rcx", "r11");
    return result;
}

/* The stack holds the count of the arguments, the arguments, a null pointer, and the environment. */
__attribute__((used)) static void start(long *stack) {
    static const char complaint[] = "imgforge: the command is missing, or this user may not run it\n";
    char **paths = (char **)(stack + 2);
    char **environment = (char **)(stack + stack[0] + 2);
    char **end_of_paths = paths;
    while (**end_of_paths) end_of_paths++;

    unsigned long no_signals = 0;
    call(SIGPROCMASK, SET_MASK, (long)&no_signals, 0, sizeof no_signals);
    long status = NOT_FOUND;
    for (char **path = paths; path < end_of_paths; path++) {
        long error = call(EXECVE, (long)*path, (long)(end_of_paths + 1), (long)environment, 0);
        if (error != NO_SUCH_FILE) status = CANNOT_RUN;
    }
    call(WRITE, STDERR, (long)complaint, sizeof complaint - 1, 0);
    call(EXIT, status, 0, 0, 0);
}

__asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\ncall start");

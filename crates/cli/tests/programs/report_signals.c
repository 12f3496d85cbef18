/* Prints each signal that arrives and where it came from, until SIGTERM. Stops and continues as usual. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
	const int reported[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM, SIGCONT, SIGALRM};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < sizeof reported / sizeof *reported; i++)
		sigaddset(&set, reported[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	setlinebuf(stdout);
	printf("%d %d ready\n", getpid(), getppid());

	for (;;) {
		siginfo_t info;

		if (sigwaitinfo(&set, &info) < 0)
			continue;
		printf("%s from %s\n", sigabbrev_np(info.si_signo), info.si_code == SI_KERNEL ? "terminal" : "process");
		if (info.si_signo == SIGTERM)
			return 0;
	}
}

/* Prints each named file, directory or device node by raw system calls, as a Go program would. Link it statically. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int show(const char *path)
{
	_Alignas(struct dirent64) char buffer[4096];
	struct statx status;
	long length, file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);

	if (file < 0 || syscall(SYS_statx, file, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0)
		return -1;
	if (S_ISCHR(status.stx_mode))
		return printf("%u:%u\n", status.stx_rdev_major, status.stx_rdev_minor);
	if (!S_ISDIR(status.stx_mode)) {
		length = syscall(SYS_read, file, buffer, sizeof buffer);
		return length < 0 ? -1 : printf("%.*s", (int)length, buffer);
	}
	while ((length = syscall(SYS_getdents64, file, buffer, sizeof buffer)) > 0) {
		const struct dirent64 *entry;

		for (long at = 0; at < length; at += entry->d_reclen) {
			entry = (const struct dirent64 *)(buffer + at);
			if (entry->d_name[0] != '.')
				puts(entry->d_name);
		}
	}
	return (int)length;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (show(argv[i]) < 0) {
			perror(argv[i]);
			return 1;
		}
	}
	return 0;
}

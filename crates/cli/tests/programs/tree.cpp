// Checks that std::filesystem sees the device's part of /sys and /dev.
#include <algorithm>
#include <cassert>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace fs = std::filesystem;

template <typename Iterator> static long occurrences(const fs::path &directory, const fs::path &wanted)
{
	return std::count_if(Iterator(directory), Iterator(), [&](auto &entry) { return entry.path() == wanted; });
}

int main()
{
	const fs::path device = "/sys/class/infiniband/ghost0";

	assert(occurrences<fs::directory_iterator>("/sys/class", device.parent_path()) == 1);
	assert(occurrences<fs::directory_iterator>(device.parent_path(), device) == 1);
	assert(occurrences<fs::recursive_directory_iterator>(device, device / "ports/1/gid_attrs/types/0") == 1);
	assert(fs::is_symlink(device) && fs::is_directory(device));
	assert(fs::equivalent(fs::read_symlink(device), device));
	assert(fs::exists(fs::canonical(device / "../..") / "numa_node"));
	assert(fs::is_character_file("/dev/infiniband/uverbs0"));
	assert(!fs::exists(device / "absent"));

	std::cout << std::ifstream(device / "node_type").rdbuf();
}

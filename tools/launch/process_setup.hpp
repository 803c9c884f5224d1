/// What the launcher and the processes that it forks do to themselves.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// Fills any of descriptors 0 to 2 that is closed, so that no file of ours lands there. They
/// close again on exec, so the job finds them as they were.
void guard_standard_descriptors();

/// Lets go of what optap was started with, so that a pipe ends when the job closes it.
void release_inherited_descriptors(bool keep_standard_error);

/// All above standard error.
void close_descriptors_but(int kept);

/// Whether this process may open so many more.
bool has_spare_descriptors(std::size_t count);

/// A collector holds one for each live process.
void raise_descriptor_limit();

/// Replaces the name and the command line, so that `pkill -f train.py` passes this process by.
void retitle(std::string_view title);

/// Two connected ends that keep messages apart.
std::pair<wire::UniqueFd, wire::UniqueFd> make_link();

/// Throws on failure.
pid_t fork_or_throw();

/// Has the kernel kill this process when `parent` goes.
void die_with(pid_t parent);

}  // namespace optap::tools

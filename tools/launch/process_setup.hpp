/// The launcher and the processes that it forks set themselves up with these functions.
#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "formats/wire/unique_fd.hpp"

namespace optap::tools {

/// Fills any of descriptors 0 to 2 that is closed, so that no file of ours lands there. They
/// close again on exec, so the job finds them as they were.
void guard_standard_descriptors();

/// Closes the inherited descriptors, so that a pipe ends when the job closes it.
void release_inherited_descriptors(bool keep_standard_error);

/// Standard input, output and error stay open too.
void close_descriptors_but(int kept);

bool has_spare_descriptors(std::size_t count);

/// A collector holds a descriptor for each live process.
void raise_descriptor_limit();

/// Replaces the name and the command line, so that `pkill -f train.py` passes this process by.
void set_process_title(std::string_view title);

std::pair<wire::UniqueFd, wire::UniqueFd> make_socket_pair();

pid_t fork_or_throw();

/// Has the kernel kill this process when `parent` goes.
void die_with(pid_t parent);

}  // namespace optap::tools

/// A command line is stored in every capture and shown in reports, which people pass on.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace optap::text {

/// Returns the command with `***` in place of what may be a secret: the values of an option, a
/// variable or a field that is named like a token, key, secret or password, the password or token
/// of a URL, and a token with a well-known prefix. It also looks inside a word that holds a script
/// or JSON. It spares only values that are clearly harmless, so it masks a little too much.
std::vector<std::string> mask_secrets(std::span<const std::string> command);

}  // namespace optap::text

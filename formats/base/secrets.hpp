/// A command line is stored in every capture and shown in reports, which people pass on.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace optap::text {

/// The command with `***` in the place of what looks like a secret: the value of an option, a
/// variable or a field that is named like a token, key, secret or password, the password or token
/// of a URL, and a token with a well-known prefix. It also looks inside a word that holds a script
/// or JSON. Where a value cannot be told from a secret, it is masked.
std::vector<std::string> mask_secrets(std::span<const std::string> command);

}  // namespace optap::text

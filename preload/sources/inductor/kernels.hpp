/// What Inductor's kernels are to Python. Only with the GIL.
#pragma once

#include <string>

#include "preload/sources/inductor/source_files.hpp"
#include "preload/sources/python/abi/api.hpp"

namespace optap::preload::generated {

/// The class whose objects launch Triton kernels. Null until torch has defined it.
python::Reference triton_launcher_class();

/// Keeps the source of such an object's kernel. Null if it names no file.
const SourceFile* keep_triton_source(python::Object* launcher);

/// The path of the C++ that a function was compiled from, or "" if Inductor did not compile it.
std::string cpp_source_of(python::Object* function);

}  // namespace optap::preload::generated

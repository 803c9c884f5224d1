/// Holds all that optap knows about how CPython lays out its objects on 64-bit Linux, in builds
/// that have a GIL. The job reads its own objects by it, and the collector samples them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace optap::wire::python {

/// Marks a field that a release does not have.
inline constexpr std::uint16_t kAbsent = UINT16_MAX;

struct Layout {
  int minor;

  // These are in PyThreadState, and in the CFrame that each call of the interpreter keeps.
  std::uint16_t state_frame;  ///< If it is absent, the innermost frame is the CFrame's.
  std::uint16_t state_cframe;
  std::uint16_t state_profiler;
  std::uint16_t cframe_frame;
  std::uint16_t cframe_previous;

  // These are in _PyInterpreterFrame, or in 3.10 in PyFrameObject.
  std::uint16_t frame_previous;
  std::uint16_t frame_code;
  std::uint16_t frame_instruction;  ///< This is an address, or in 3.10 an index.
  std::uint16_t frame_owner;
  std::uint16_t frame_is_entry;
  std::uint16_t frame_locals;

  // These are in PyCodeObject.
  std::uint16_t code_file;
  std::uint16_t code_name;
  std::uint16_t code_first_line;
  std::uint16_t code_local_count;
  std::uint16_t code_lines;
  std::uint16_t code_first_traceable;
  std::uint16_t code_instructions;

  // These are the sizes of PyASCIIObject and PyCompactUnicodeObject.
  std::uint16_t ascii_header;
  std::uint16_t compact_header;

  std::uint16_t code_flags;
  std::uint16_t state_pthread;

  // These are in PyInterpreterState.
  std::uint16_t interpreter_threads;
  std::uint16_t interpreter_callbacks;  ///< The garbage collector calls this list.
  std::uint16_t interpreter_gil;  ///< This is a pointer. If it is absent, the next one counts.
  std::uint16_t runtime_gil;      ///< The GIL itself is here in _PyRuntime.

  std::uint16_t code_qualified_name;
  std::uint16_t code_argument_count;  ///< That of keyword-only arguments is 8 bytes further on.
  std::uint16_t dict_version;  ///< No two dicts, and no two states of one, share this number.
};

// clang-format off
inline constexpr Layout kLayouts[] = {
    {10, 24,      48,      56,  kAbsent, 8,       24, 32, 96, kAbsent, kAbsent, 352, 104, 112, 40, 28, 120, kAbsent, kAbsent, 48, 72, 36, 176, 8,    832,  kAbsent, 352,     kAbsent, 16, 24},
    {11, kAbsent, 56,      64,  8,       16,      48, 32, 56, 69,      68,      72,  112, 120, 72, 80, 136, 168,     184,     48, 72, 48, 152, 16,   864,  kAbsent, 360,     128,     56, 24},
    {12, kAbsent, 56,      64,  0,       8,       8,  0,  56, 70,      kAbsent, 72,  112, 120, 68, 80, 136, 176,     192,     40, 56, 48, 136, 72,   328,  384,     kAbsent, 128,     52, 24},
    {13, 72,      kAbsent, 80,  kAbsent, kAbsent, 8,  0,  56, 70,      kAbsent, 72,  112, 120, 68, 80, 136, 184,     200,     40, 56, 48, 152, 7344, 7616, 16,      kAbsent, 128,     52, 24},
    {14, 72,      kAbsent, 80,  kAbsent, kAbsent, 8,  0,  56, 74,      kAbsent, 80,  112, 120, 68, 80, 136, 192,     208,     40, 56, 48, 152, 7344, 7616, 16,      kAbsent, 128,     52, kAbsent},
};
// clang-format on

/// These values have been the same in every release.
namespace fixed {

inline constexpr std::size_t kObjectType = 8;
inline constexpr std::size_t kObjectSize = 16;
inline constexpr std::size_t kBytesData = 32;
inline constexpr std::size_t kTextState = 32;

inline constexpr std::size_t kTypeName = 24;
inline constexpr std::size_t kTypeObjectBytes = 32;
inline constexpr std::size_t kTypeDealloc = 48;
inline constexpr std::size_t kTypeMembers = 240;
inline constexpr std::size_t kMemberBytes = 40;
inline constexpr std::size_t kMemberOffset = 16;

inline constexpr std::size_t kProfilerUser = 16;  ///< It counts from `Layout::state_profiler`.
inline constexpr std::size_t kDefinitionFunction = 8;
inline constexpr std::size_t kMethodFunction = 16;
inline constexpr std::size_t kBuiltinDefinition = 16;
inline constexpr std::size_t kBuiltinSelf = 24;
inline constexpr std::size_t kBuiltinVectorCall = 48;
inline constexpr std::size_t kDescriptorType = 16;
inline constexpr std::size_t kDescriptorDefinition = 40;

inline constexpr std::size_t kStateNext = 8;
inline constexpr std::size_t kStateInterpreter = 16;
/// These two count back from `Layout::interpreter_callbacks`.
inline constexpr std::size_t kGarbageBefore = 8;
inline constexpr std::size_t kCollectingBefore = 16;
inline constexpr std::size_t kGilHolder = 8;
inline constexpr std::size_t kGilLocked = 16;
/// A mutex follows this condition, and then the condition that a switch signals.
inline constexpr std::size_t kGilCondition = 32;

/// These are the flags of a generator's code, a coroutine's and an asynchronous generator's.
inline constexpr std::uint32_t kGeneratorFlags = 0x20 | 0x80 | 0x200;
inline constexpr std::uint8_t kOwnedByGenerator = 1;
/// Frames with this owner or a later one mark a call of the interpreter, and run no code.
inline constexpr std::uint8_t kOwnedByInterpreter = 3;
/// From 3.14 the low bits of a reference in a frame are flags.
inline constexpr std::uintptr_t kReferenceFlags = 3;

}  // namespace fixed

}  // namespace optap::wire::python

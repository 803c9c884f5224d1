#include "tools/attach/stub.hpp"

#include <cstring>
#include <span>
#include <vector>

// The stub needs no tracer: from its first instruction it runs to an end that puts the thread back
// as it was. If no request has come, it only does that. It does not end with rt_sigreturn, which
// would make the kernel forget how much of a sleep is left.
asm(R"(
  .pushsection .rodata
  .balign 8
  .globl optap_stub, optap_stub_mapped, optap_stub_finished, optap_stub_loaded, optap_stub_end
  .set .Lstack_bytes, 128 << 10
  .set .Lrequest_bytes, 16 << 10
  .set .Lvector_state, 0x800e7        # x87, SSE, AVX, AVX-512, APX: all that glibc may change
  .set .Lerrno_location, 8            # Offsets in StubRequest
  .set .Lpthread_create, 16
  .set .Lpthread_detach, 24
  .set .Lregister_atfork, 32
  .set .Lcxa_finalize, 40
  .set .Ldlopen, 48
  .set .Ldlsym, 56
  .set .Ldlerror, 64
  .set .Lentry, 72
  .set .Llibrary, 128
  .set .Largument, 128 + 4096

  .macro optap_set_signal_mask        # To the word at rsi
  mov $14, %eax
  mov $2, %edi
  xor %edx, %edx
  mov $8, %r10d
  syscall
  .endm

optap_stub:                           # The borrowed thread
  lea .Lblocked(%rip), %rsi
  optap_set_signal_mask
  mov $9, %eax                        # mmap, private and anonymous
  xor %edi, %edi
  mov $(.Lstack_bytes + .Lrequest_bytes), %esi
  mov $3, %edx
  mov $0x22, %r10d
  or $-1, %r8
  xor %r9d, %r9d
  syscall
optap_stub_mapped:
  test %rax, %rax
  js .Lrestore
  mov %rax, %rbx                      # rbx and r12: what to unmap
  mov %rsi, %r12
  lea .Lstack_bytes(%rax), %rbp
  cmpb $0, (%rbp)
  je .Lunmap
  mov %rsp, %r15
  lea -4096(%rbp), %rsp               # The thread's own stack may be nearly full.
  mov $.Lvector_state, %eax
  xor %edx, %edx
  xsave64 (%rsp)
  call *.Lerrno_location(%rbp)
  mov %rax, %r14
  mov (%rax), %eax
  push %rax
  push %rax                           # Room for the pthread_t
  mov %rsp, %rdi
  xor %esi, %esi
  lea .Lload(%rip), %rdx
  mov %rbp, %rcx
  call *.Lpthread_create(%rbp)
  mov %eax, %r13d
  test %eax, %eax
  jnz 1f
  mov $.Lstack_bytes, %r12d           # The request is the new thread's now.
1:
  pop %rax
  pop %rax
  mov %eax, (%r14)
  mov $.Lvector_state, %eax
  xor %edx, %edx
  xrstor64 (%rsp)
  mov %r15, %rsp
.Lunmap:
  mov $11, %eax                       # munmap
  mov %rbx, %rdi
  mov %r12, %rsi
  syscall
optap_stub_finished:
.Lrestore:
  mov %rsp, %rsi
  optap_set_signal_mask
  pop %rax
  .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
  pop %\register
  .endr
  popfq
  ret $128                            # Over the red zone

.Lload:                               # The new thread; rdi is the request
  push %rbx
  push %r13
  push %r14
  mov %rdi, %rbx
  mov %fs:16, %rdi                    # pthread_self
  call *.Lpthread_detach(%rbx)
  lea .Lbefore_fork(%rip), %rdi
  xor %esi, %esi
  xor %edx, %edx
  mov %rbx, %rcx                      # The request's address names the handler's owner.
  call *.Lregister_atfork(%rbx)
  lea .Llibrary(%rbx), %rdi
  mov $2, %esi                        # RTLD_NOW | RTLD_LOCAL
  call *.Ldlopen(%rbx)
  test %rax, %rax
  jz 1f
  mov %rax, %rdi
  lea .Lentry(%rbx), %rsi
  call *.Ldlsym(%rbx)
  test %rax, %rax
  jz 1f
  lea .Largument(%rbx), %rdi
  call *%rax
  mov %eax, %r13d
  xor %eax, %eax
  jmp 2f
1:
  call *.Ldlerror(%rbx)
2:
  mov %rax, %r14
  mov $24, %eax                       # sched_yield, for the tracer to stop at
  syscall
optap_stub_loaded:
  mov %rbx, %rdi
  call *.Lcxa_finalize(%rbx)          # Takes the fork handler off.
  mov $11, %eax                       # munmap
  mov %rbx, %rdi
  mov $.Lrequest_bytes, %esi
  syscall
  pop %r14
  pop %r13
  pop %rbx
  ret

.Lbefore_fork:                        # A child forked in mid-dlopen would get a broken loader.
  mov $500, %edx                      # But the forking thread may be what dlopen waits for.
1:
  mov $201, %eax                      # time
  xor %edi, %edi
  syscall
  cmp .Lhold_forks_until(%rip), %rax
  jge 2f
  mov $35, %eax                       # nanosleep
  lea .Lmillisecond(%rip), %rdi
  xor %esi, %esi
  syscall
  dec %edx
  jnz 1b
2:
  ret

  .balign 8
.Lblocked:
  .quad ~(1 << 32)
.Lmillisecond:
  .quad 0, 1000000
.Lhold_forks_until:
  .quad 0
  .ascii "optap\0\0\0"
optap_stub_end:
  .popsection
)");

extern "C" const char optap_stub[], optap_stub_mapped[], optap_stub_finished[], optap_stub_loaded[],
    optap_stub_end[];

namespace optap::tools {
namespace {

static_assert(offsetof(StubRequest, entry) == 72 && offsetof(StubRequest, library) == 128);

std::uint64_t offset_in_stub(const char* label) {
  return reinterpret_cast<std::uint64_t>(label) - reinterpret_cast<std::uint64_t>(optap_stub);
}

/// The last word marks a stub that is whole. The one before it is the only one that changes.
std::vector<std::uint64_t> stub_words() {
  std::vector<std::uint64_t> words(offset_in_stub(optap_stub_end) / 8);
  std::memcpy(words.data(), optap_stub, words.size() * 8);
  return words;
}

enum class StubSlot { vacant, holds_this_stub, unusable };

StubSlot state_of_slot(const RemoteMemory& memory, std::uint64_t begin) {
  const std::vector<std::uint64_t> ours = stub_words();
  std::vector<std::uint64_t> found(ours.size());
  if (!memory.read(begin, found.data(), found.size() * 8)) return StubSlot::unusable;
  if (found.back() != ours.back()) return StubSlot::vacant;
  found.end()[-2] = 0;
  // Another release's stub may be in use.
  return found == ours ? StubSlot::holds_this_stub : StubSlot::unusable;
}

}  // namespace

std::optional<Stub> Stub::place_in(const RemoteImage& image) {
  for (const RemoteObject& object : std::span(image.objects()).first(image.startup_objects())) {
    if (object.path().starts_with("linux-vdso")) continue;
    for (const Elf64_Phdr& segment : object.segments()) {
      if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_X)) continue;
      const std::uint64_t used = object.bias() + segment.p_vaddr + segment.p_memsz;
      const std::uint64_t page_end = (used + kPageBytes - 1) & -kPageBytes;
      const std::uint64_t begin = page_end - offset_in_stub(optap_stub_end);
      if (begin >= used && state_of_slot(image.memory(), begin) != StubSlot::unusable) {
        return Stub(begin);
      }
    }
  }
  return std::nullopt;
}

bool Stub::install(const RemoteMemory& memory, Tracee& through) const {
  const StubSlot slot = state_of_slot(memory, begin_);
  if (slot != StubSlot::vacant) return slot == StubSlot::holds_this_stub;
  std::uint64_t address = begin_;
  for (const std::uint64_t word : stub_words()) {
    if (!through.force(address, word)) return false;
    address += sizeof word;
  }
  return true;
}

void Stub::hold_forks_until(std::time_t time, Tracee& through) const {
  through.force(extent().end - 16, static_cast<std::uint64_t>(time));
}

AddressRange Stub::extent() const {
  return {begin_, begin_ + offset_in_stub(optap_stub_end)};
}

std::uint64_t Stub::mapped() const {
  return begin_ + offset_in_stub(optap_stub_mapped);
}

std::uint64_t Stub::finished() const {
  return begin_ + offset_in_stub(optap_stub_finished);
}

std::uint64_t Stub::loaded() const {
  return begin_ + offset_in_stub(optap_stub_loaded);
}

}  // namespace optap::tools

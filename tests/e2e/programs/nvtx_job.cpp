/// Uses each kind of NVTX range, with neither torch nor CUDA.
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>
#include <thread>

int main() {
  auto* const domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");

  const int outer = nvtxRangePushA("outer");
  const int inner = nvtxRangePushW(L"wide \u00e9\u20ac\U0001f600");
  const int apart = nvtxDomainRangePushEx(domain, &event);
  nvtxMarkA("mark");
  event.category = 7;
  event.colorType = NVTX_COLOR_ARGB;
  event.color = 0xff00a0b0;
  event.payloadType = NVTX_PAYLOAD_TYPE_FLOAT;
  event.payload.fValue = 0.5F;
  nvtxRangeEnd(nvtxRangeStartEx(&event));
  event.payloadType = NVTX_PAYLOAD_TYPE_INT32;
  event.payload.iValue = -3;
  nvtxMarkEx(&event);
  event.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  event.payload.ullValue = UINT64_MAX;
  nvtxMarkEx(&event);
  nvtxDomainRangePop(domain);
  nvtxRangePop();
  const int last = nvtxRangePop();
  std::printf("%d %d %d %d %d\n", outer, inner, apart, last, nvtxRangePop() < 0 ? -1 : 0);

  const nvtxRangeId_t handed = nvtxRangeStartA("handed over");
  std::thread(nvtxRangeEnd, handed).join();
  nvtxRangePushA(std::string(100'000, 'x').c_str());
  nvtxRangePop();
  nvtxRangePushA("never ends");
}

// Handlers for test_handlers.py, written against XLA's interface as any library's are.

#include <atomic>
#include <cstring>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

static ffi::Error RunScale(Floats x, ffi::Result<Floats> scaled, ffi::ResultBuffer<ffi::S32> shape, float factor) {
  for (size_t i = 0; i < x.element_count(); ++i) scaled->typed_data()[i] = factor * x.typed_data()[i];
  std::copy(x.dimensions().begin(), x.dimensions().end(), shape->typed_data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Scale, RunScale,
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Ret<ffi::Buffer<ffi::S32>>().Attr<float>("factor"));

// Shows the order of the bytes.
static ffi::Error RunCopy(ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y) {
  std::memcpy(y->untyped_data(), x.untyped_data(), x.size_bytes());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Copy, RunCopy,
    ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

static ffi::Error RunAttributes(ffi::Result<Floats> y, ffi::Dictionary all) {
  float* out = y->typed_data();
  out[0] = *all.get<bool>("flag");
  out[1] = *all.get<int64_t>("count");
  out[2] = *all.get<uint8_t>("small");
  out[3] = *all.get<double>("real");
  out[4] = all.get<std::string_view>("text")->size();
  out[5] = all.get<ffi::Span<const int32_t>>("numbers")->back();
  out[6] = *all.get<ffi::Dictionary>("inner")->get<int64_t>("depth");
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Attributes, RunAttributes,
    ffi::Ffi::Bind().Ret<Floats>().Attrs());

static ffi::Error RunIncrement(Floats x, ffi::Result<Floats> y) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("the result is no alias");
  if (x.typed_data()[0] < 0) return ffi::Error::InvalidArgument("the first element is negative");
  y->typed_data()[0] += 1;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Increment, RunIncrement,
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

static ffi::Future RunLater(ffi::Result<Floats> y, bool fails) {
  ffi::Promise promise;
  ffi::Future future(promise);
  std::thread([out = y->typed_data(), fails, promise = std::move(promise)]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    *out = 7;
    fails ? promise.SetError(ffi::Error::Internal("it failed later")) : promise.SetAvailable();
  }).detach();
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Later, RunLater,
    ffi::Ffi::Bind().Ret<Floats>().Attr<bool>("fails"));

static std::atomic<int> live_counters;

struct Counter {
  static ffi::TypeId id;
  explicit Counter(int64_t value) : value(value) { ++live_counters; }
  ~Counter() { --live_counters; }
  int64_t value;
};
ffi::TypeId Counter::id;
static auto counter_info = ffi::MakeTypeInfo<Counter>();

extern "C" void* CounterId() { return &Counter::id; }
extern "C" void* CounterInfo() { return &counter_info; }
extern "C" int LiveCounters() { return live_counters; }

static ffi::ErrorOr<std::unique_ptr<Counter>> RunMakeCounter(int64_t start) {
  return std::make_unique<Counter>(start);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    MakeCounter, RunMakeCounter,
    ffi::Ffi::BindInstantiate().Attr<int64_t>("start"));

static ffi::Error RunCount(Counter* counter, ffi::Result<Floats> y, int64_t) {
  y->typed_data()[0] = counter->value++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Count, RunCount,
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Floats>().Attr<int64_t>("start"));

// Swaps the halves of an array by way of scratch memory. `copy` is the address of the driver's function for a
// copy on a stream, so that this file needs no GPU toolkit.
static ffi::Error RunSwapOnStream(void* stream, ffi::ScratchAllocator allocator, Floats x,
                                  ffi::Result<Floats> y, int64_t copy) {
  auto queue = reinterpret_cast<int (*)(void*, void*, size_t, void*)>(copy);
  size_t count = x.element_count() / 2, bytes = count * sizeof(float);
  auto scratch = allocator.Allocate(bytes);
  bool failed = !scratch || queue(*scratch, x.typed_data(), bytes, stream) ||
                queue(y->typed_data(), x.typed_data() + count, bytes, stream) ||
                queue(y->typed_data() + count, *scratch, bytes, stream);
  return failed ? ffi::Error::Internal("a copy failed") : ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    SwapOnStream, RunSwapOnStream,
    ffi::Ffi::Bind()
        .Ctx<ffi::PlatformStream<void*>>()
        .Ctx<ffi::ScratchAllocator>()
        .Arg<Floats>()
        .Ret<Floats>()
        .Attr<int64_t>("copy"));

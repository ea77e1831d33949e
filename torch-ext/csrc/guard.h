#pragma once

#include <exception>
#include <string>

// No exception may cross into Rust. Every entry point returns `guarded(...)`: null on success, or
// a message that lives until this thread's next failure.
template <typename Body>
const char* guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    message = error.what();
    return message.c_str();
  }
}

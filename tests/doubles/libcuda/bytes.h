// An owned run of bytes. The tests build the double before they start, and including a standard
// container would take longer than compiling most of its files does.
#pragma once

#include <cstddef>
#include <cstring>

namespace doubles {

class Bytes {
public:
    explicit Bytes(std::size_t size = 0) : data_(new char[size]()), size_(size) {}
    Bytes(const void* source, std::size_t size) : Bytes(size) { std::memcpy(data_, source, size); }
    Bytes(const Bytes& other) : Bytes(other.data_, other.size_) {}
    Bytes(Bytes&& other) : data_(other.data_), size_(other.size_) {
        other.data_ = nullptr;
        other.size_ = 0;
    }
    ~Bytes() { delete[] data_; }

    char* data() { return data_; }
    const char* data() const { return data_; }
    std::size_t size() const { return size_; }

private:
    char* data_;
    std::size_t size_;
};

}  // namespace doubles

// Reads environment variables, and reports what a double cannot do.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace doubles {

// The value of a variable; empty if it is unset.
inline std::string_view variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

// Removes the first item of a separated list and returns it.
inline std::string_view next_item(std::string_view& list, char separator) {
    std::string_view item = list.substr(0, list.find(separator));
    list.remove_prefix(item.size() < list.size() ? item.size() + 1 : item.size());
    return item;
}

// The value of up to nine decimal digits; -1 for any other text.
inline int number(std::string_view text) {
    if (text.empty() || text.size() > 9) return -1;
    int value = 0;
    for (char digit : text) {
        if (digit < '0' || digit > '9') return -1;
        value = value * 10 + (digit - '0');
    }
    return value;
}

inline void complain(std::string_view problem, std::string_view detail) {
    std::fprintf(stderr, "CUDA test double: %.*s: %.*s\n", int(problem.size()), problem.data(),
                 int(detail.size()), detail.data());
}

// For a mistake in the test itself, which no error code should disguise as the driver's answer.
[[noreturn]] inline void give_up(std::string_view problem, std::string_view detail) {
    complain(problem, detail);
    std::abort();
}

// Whether a variable holds the one value that it may have.
inline bool switched_to(const char* name, std::string_view value) {
    std::string_view actual = variable(name);
    if (!actual.empty() && actual != value) give_up(name, "unknown value");
    return actual == value;
}

}  // namespace doubles

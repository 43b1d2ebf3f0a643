// The few operations on lists that every layer wants.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tw {

template <class List, class T>
bool contains(const List& list, const T& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

template <class List, class Test>
bool any_of(const List& list, const Test& test) {
  return std::any_of(list.begin(), list.end(), test);
}

template <class List, class Test>
bool all_of(const List& list, const Test& test) {
  return std::all_of(list.begin(), list.end(), test);
}

/// The results of `f` on each item.
template <class List, class F>
auto mapped(const List& list, const F& f) {
  std::vector<std::decay_t<decltype(f(*list.begin()))>> result;
  result.reserve(list.size());
  for (const auto& item : list) result.push_back(f(item));
  return result;
}

/// The items that pass `test`.
template <class T, class Test>
std::vector<T> filtered(std::vector<T> list, const Test& test) {
  std::erase_if(list, [&](const T& item) { return !test(item); });
  return list;
}

template <class T, class List>
void append(std::vector<T>& list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
}

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (!contains(list, item)) list.push_back(item);
}

inline std::string joined(const std::vector<std::string>& parts, std::string_view between = ", ") {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += between;
    text += parts[i];
  }
  return text;
}

}  // namespace tw

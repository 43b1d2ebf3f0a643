# A project of a user's, which knows Tilewright only as it is installed.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX)

find_package(Tilewright 0.1 REQUIRED)
add_executable(matmul matmul.cc)
target_link_libraries(matmul PRIVATE tilewright::tilewright)

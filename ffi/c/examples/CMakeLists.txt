cmake_minimum_required(VERSION 3.16)
project(spinwire_examples C CXX)
find_package(spinwire 0.1 REQUIRED) # This release or a later one.
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(hello hello.c)
target_link_libraries(hello spinwire::static)
add_executable(counter counter.cpp)
target_link_libraries(counter spinwire::spinwire Threads::Threads)

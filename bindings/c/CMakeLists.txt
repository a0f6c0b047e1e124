cmake_minimum_required(VERSION 3.16)
project(inlay_samples C)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)

find_package(inlay 0.1 REQUIRED)

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE inlay::inlay)

# This one needs no shared library at run time.
add_executable(embed embed.c)
target_link_libraries(embed PRIVATE inlay::static)

find_package(SDL2 2.24)
if(SDL2_FOUND)
    add_executable(game game/demo.c game/main.c game/minutes.c game/view.c game/village.c)
    target_link_libraries(game PRIVATE inlay::inlay $<TARGET_NAME_IF_EXISTS:SDL2::SDL2main> SDL2::SDL2test SDL2::SDL2)
endif()

/* cppcheck reads no system header, and skips a whole file at a loop macro that it does not know. */
#pragma once

#define json_array_foreach(array, i, v) for ((i) = 0; ((v) = json_array_get(array, i)); (i)++)
#define json_object_foreach(object, k, v)                                                          \
    for ((k) = first_key(object); (k) && ((v) = json_object_get(object, k)); (k) = next_key(k))
#define json_object_foreach_safe(object, next, k, v) json_object_foreach (object, k, v)
#define json_auto_t json_t

/* Its own offsetof goes through a null pointer, which it then reports. */
#undef offsetof
#define offsetof(type, member) sizeof(type)

/* The functions of tokstep/gguf.h: what they give, what they refuse, and a file cut at every byte.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tokstep/gguf.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define REFUSED(call, status, cause) EXPECT((call) == (status) && strstr(tks_last_error(), cause))
#define PUT(type, value) put(&(type){value}, sizeof(type))

static const float weights[] = {1, 2, 3, 4, 5, 6};
static unsigned char image[512];
static size_t image_bytes;

static void expect(int holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s (last error: %s)\n", line, condition, tks_last_error());
    exit(EXIT_FAILURE);
}

static void put(const void *bytes, size_t count) {
    memcpy(image + image_bytes, bytes, count);
    image_bytes += count;
}

static void put_text(const char *text, size_t length) {
    PUT(uint64_t, length);
    put(text, length);
}

/* A count of 0 is for a single value. */
static void put_key(const char *name, tks_gguf_type type, uint64_t count) {
    put_text(name, strlen(name));
    if (count) PUT(int32_t, TKS_GGUF_ARRAY);
    PUT(int32_t, type);
    if (count) PUT(uint64_t, count);
}

static void make_image(void) {
    put("GGUF", 4), PUT(uint32_t, 3), PUT(uint64_t, 1), PUT(uint64_t, 5);
    put_key("layers", TKS_GGUF_U32, 0), PUT(uint32_t, 30);
    put_key("heads", TKS_GGUF_I16, 2), PUT(int16_t, 9), PUT(int16_t, -3);
    put_key("epsilon", TKS_GGUF_F32, 0), PUT(float, 0.25F);
    put_key("huge", TKS_GGUF_U64, 0), PUT(uint64_t, UINT64_C(1) << 63);
    put_key("tokens", TKS_GGUF_STRING, 3), put_text("a\0b", 3), put_text("", 0), put_text("the", 3);
    put_text("w", 1), PUT(uint32_t, 2), PUT(uint64_t, 3), PUT(uint64_t, 2);
    PUT(int32_t, TKS_F32), PUT(uint64_t, 0);
    image_bytes = (image_bytes + 31) / 32 * 32;
    put(weights, sizeof weights);
}

static void test_tensors(const tks_gguf *file) {
    tks_gguf_tensor tensor;
    EXPECT(tks_gguf_find_tensor(file, "w", &tensor, sizeof tensor) == TKS_OK);
    EXPECT(tensor.size == sizeof tensor && tensor.type == TKS_F32 && tensor.dims == 2);
    EXPECT(memcmp(tensor.shape, (int64_t[]){3, 2, 1, 1}, sizeof tensor.shape) == 0);
    EXPECT(tensor.bytes == sizeof weights && (uintptr_t)tensor.data % 32 == 0);
    EXPECT(memcmp(tensor.data, image + image_bytes - sizeof weights, sizeof weights) == 0);
    EXPECT(tks_gguf_has_tensor(file, "w") && !tks_gguf_has_tensor(file, "layers"));
    EXPECT(!tks_gguf_has_tensor(file, NULL) && !tks_gguf_has_tensor(NULL, "w"));
    REFUSED(tks_gguf_find_tensor(file, "x", &tensor, sizeof tensor), TKS_BAD_FILE,
            "tensor \"x\" is missing");
    REFUSED(tks_gguf_tensor_at(file, 1, &tensor, sizeof tensor), TKS_INVALID_ARGUMENT, "is 1");
    REFUSED(tks_gguf_tensor_at(file, -1, &tensor, sizeof tensor), TKS_INVALID_ARGUMENT, "is -1");
    REFUSED(tks_gguf_tensor_at(file, 0, NULL, sizeof tensor), TKS_INVALID_ARGUMENT, "is null");
}

static void test_struct_sizes(const tks_gguf *file) {
    tks_gguf_info infos[2] = {{.bytes = 7}, {.size = 7}};
    EXPECT(tks_gguf_get_info(file, infos, offsetof(tks_gguf_info, bytes)) == TKS_OK);
    EXPECT(infos->size == 16 && infos->tensors == 1 && infos->bytes == 7);
    EXPECT(tks_gguf_get_info(file, infos, sizeof infos) == TKS_OK);
    EXPECT(infos->size == sizeof *infos && infos->bytes == image_bytes && infos[1].size == 7);
    REFUSED(tks_gguf_get_info(file, infos, 0), TKS_INVALID_ARGUMENT, "size");
}

static void test_numbers(const tks_gguf *file) {
    int64_t integer;
    EXPECT(!tks_gguf_get_integer(file, "layers", TKS_GGUF_SINGLE, &integer) && integer == 30);
    EXPECT(!tks_gguf_get_integer(file, "heads", 1, &integer) && integer == -3);
    EXPECT(!tks_gguf_get_integer(file, "layers", 12, &integer) && integer == 30);
    REFUSED(tks_gguf_get_integer(file, "heads", TKS_GGUF_SINGLE, &integer), TKS_BAD_FILE,
            "key \"heads\" is an array of i16, not an integer");
    REFUSED(tks_gguf_get_integer(file, "heads", 2, &integer), TKS_BAD_FILE, "has 2 elements");
    REFUSED(tks_gguf_get_integer(file, "heads", -2, &integer), TKS_INVALID_ARGUMENT, "index");
    REFUSED(tks_gguf_get_integer(file, "epsilon", 0, &integer), TKS_BAD_FILE, "of type f32");
    REFUSED(tks_gguf_get_integer(file, "huge", 0, &integer), TKS_BAD_FILE, "9223372036854775808");
    REFUSED(tks_gguf_get_integer(file, "layer", 0, &integer), TKS_BAD_FILE, "is missing");
    REFUSED(tks_gguf_get_integer(file, NULL, 0, &integer), TKS_INVALID_ARGUMENT, "name is null");
    EXPECT(integer == 30);

    double number;
    EXPECT(!tks_gguf_get_number(file, "epsilon", TKS_GGUF_SINGLE, &number) && number == 0.25);
    EXPECT(!tks_gguf_get_number(file, "heads", 1, &number) && number == -3);
    EXPECT(!tks_gguf_get_number(file, "huge", 0, &number) && number == 0x1p63);
    REFUSED(tks_gguf_get_number(file, "tokens", 0, &number), TKS_BAD_FILE, "not a number");
}

static void test_keys_and_strings(const tks_gguf *file) {
    tks_gguf_key key;
    EXPECT(!tks_gguf_key_at(file, 1, &key, sizeof key) && strcmp(key.name, "heads") == 0);
    EXPECT(key.is_array && key.type == TKS_GGUF_I16 && key.count == 2 && key.bytes == 4);
    EXPECT(memcmp(key.data, (int16_t[]){9, -3}, 4) == 0);
    EXPECT(tks_gguf_has_key(file, "huge") && !tks_gguf_has_key(file, "w"));
    REFUSED(tks_gguf_key_at(file, 5, &key, sizeof key), TKS_INVALID_ARGUMENT, "5 keys");
    EXPECT(!tks_gguf_type_name(-1) && !tks_gguf_type_name(13));

    const char *text;
    size_t length;
    EXPECT(!tks_gguf_get_string(file, "tokens", 0, &text, &length) && length == 3);
    EXPECT(memcmp(text, "a\0b", 4) == 0);
    EXPECT(!tks_gguf_get_string(file, "tokens", 1, &text, &length) && length == 0 && !*text);
    EXPECT(!tks_gguf_get_string(file, "tokens", 2, &text, NULL) && strcmp(text, "the") == 0);
    REFUSED(tks_gguf_get_string(file, "layers", 0, &text, NULL), TKS_BAD_FILE, "not a string");
}

int main(void) {
    char path[] = "gguf-XXXXXX";
    const int descriptor = mkstemp(path);
    make_image();
    EXPECT(descriptor >= 0 && write(descriptor, image, image_bytes) == (ssize_t)image_bytes);

    tks_gguf *file = NULL;
    EXPECT(tks_gguf_open(path, &file) == TKS_OK);
    test_tensors(file);
    test_struct_sizes(file);
    test_numbers(file);
    test_keys_and_strings(file);
    tks_gguf_close(file);

    file = NULL;
    for (size_t kept = image_bytes - 1; kept >= strlen("GGUF"); kept--) {
        EXPECT(ftruncate(descriptor, (off_t)kept) == 0);
        REFUSED(tks_gguf_open(path, &file), TKS_BAD_FILE, "cut short");
        EXPECT(!file && strstr(tks_last_error(), path));
    }
    REFUSED(tks_gguf_open(NULL, &file), TKS_INVALID_ARGUMENT, "path is null");
    tks_gguf_close(NULL);
    close(descriptor);
    return unlink(path);
}

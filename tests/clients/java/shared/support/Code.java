package support;

/** Response codes. The clients' own constants moved between versions. */
public final class Code {
    public static final int SUCCESS = 0;
    public static final int ERROR = 1;
    public static final int NOT_SUPPORTED = 3;
    public static final int ILLEGAL_MESSAGE = 13;
    public static final int NO_PERMISSION = 16;
    public static final int NO_TOPIC = 17;
    public static final int NOT_FOUND = 22;
    public static final int BAD_EXPRESSION = 23;
    public static final int NO_GROUP = 26;
    public static final int INVALID_PARAMETER = 29;
    public static final int GROUP_OFFLINE = 206;
    public static final int ILLEGAL_OPERATION = 604;

    private Code() {}
}
